//! Hamming distances between rows of packed bits, by the processor's widest population count.

mod scan;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use self::scan::BitScanner;
use super::simd::vectorized;

/// Like [`vectorized`], and with AVX-512's population count where the processor has it.
#[inline(always)]
pub fn counting<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if x86::counts_vectors() {
        // SAFETY: the processor has the instructions.
        return unsafe { x86::counting_vectors(work) };
    }
    vectorized(work)
}

/// How many bits differ between rows of one length. It is quick only within [`counting`].
#[inline(always)]
pub fn distance(a: &[u8], b: &[u8]) -> u32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let words = a.iter().zip(b).map(|(&a, &b)| u64::from_ne_bytes(a) ^ u64::from_ne_bytes(b));
    let bytes = a_rest.iter().zip(b_rest).map(|(a, b)| (a ^ b).count_ones());
    // No row's count overflows, and wrapping spares the loop the checks of a debug build.
    let count = words.fold(0u64, |sum, word| sum.wrapping_add(word.count_ones().into()));
    bytes.fold(count as u32, u32::wrapping_add)
}

/// A row as words, the last padded with zeros.
#[inline]
pub fn words(row: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = row.as_chunks::<8>();
    let last = (!rest.is_empty()).then(|| rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    whole.iter().map(|&bytes| u64::from_ne_bytes(bytes)).chain(last)
}

/// The distances from each of `M` rows to each of `N`, where both sides hold their rows' [`words`] side by side. It is
/// quick only within [`counting`].
#[inline(always)]
pub fn distances<const M: usize, const N: usize>(a: &[[u64; M]], b: &[[u64; N]]) -> [[u64; N]; M] {
    #[cfg(target_arch = "x86_64")]
    if a.len() >= x86::FEWEST_WORDS && !x86::counts_vectors() && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the instructions.
        return unsafe { x86::distances(a, b) };
    }
    let mut sums = [[0u64; N]; M];
    for (a, b) in a.iter().zip(b) {
        for (sums, own) in sums.iter_mut().zip(a) {
            for (sum, other) in sums.iter_mut().zip(b) {
                *sum = sum.wrapping_add((own ^ other).count_ones().into());
            }
        }
        // The compiler would else vectorise along the words, not across the rows, and spend its time transposing.
        std::hint::black_box(());
    }
    sums
}

#[test]
fn every_way_of_counting_agrees_with_single_bits() {
    // Rows that differ in every bit fill the bytes in which AVX2 counts.
    let byte = |row: usize, at: usize| [0, 0xff, (at * 37 + row) as u8, ((at * at) >> 3) as u8][row % 4];
    for length in [1, 8, 23, 24, 248, 249, 1_000] {
        let rows: [Vec<u8>; 8] = std::array::from_fn(|row| (0..length).map(|at| byte(row, at)).collect());
        let side_by_side = |first: usize| {
            let each = [0, 1, 2, 3].map(|row| Vec::from_iter(words(&rows[first + row])));
            Vec::from_iter((0..each[0].len()).map(|word| each.each_ref().map(|words| words[word])))
        };
        let all = counting(|| distances(&side_by_side(0), &side_by_side(4)));
        for (a, b) in (0..16).map(|pair| (pair / 4, 4 + pair % 4)) {
            let differs = |bit: &usize| (rows[a][bit / 8] ^ rows[b][bit / 8]) >> (bit % 8) & 1 == 1;
            let due = (0..8 * length).filter(differs).count() as u64;
            assert_eq!([all[a][b - 4], distance(&rows[a], &rows[b]).into()], [due; 2], "{length} bytes");
        }
    }
}
