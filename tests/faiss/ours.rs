//! warpnear's side of the comparisons with Faiss in this folder. Arrays travel as `.npy` files in one folder.

use std::path::Path;
use std::time::Instant;

use warpnear_io::{VectorFile, write_npy};
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_quant::kmeans::{KMeans, KMeansParams};
use warpnear_quant::{Codec, Quantizer};
use warpnear_tensor::{Device, MatrixView, Neighbors, Result, Vectors, exact};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: faiss-check encode FOLDER CODEC | kmeans FOLDER CLUSTERS | exact FOLDER K | \
    search FOLDER CODEC LISTS PROBES K | time FOLDER CODEC LISTS PROBES K RUNS SINGLE_QUERIES";

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [command, folder, rest @ ..] = arguments.as_slice() else { return Err(USAGE.into()) };
    let (device, folder) = (&Device::auto(), Path::new(folder));
    let open = |name: &str| VectorFile::open(folder.join(name));
    let found = match (command.as_str(), rest) {
        ("encode", [codec]) => return encode(folder, codec.parse()?),
        ("kmeans", [clusters]) => {
            let model =
                KMeans::train(device, open("base.npy")?.vectors(), &KMeansParams::new(clusters.parse()?))?;
            return Ok(write_npy(folder.join("centroids.npy"), model.centroids())?);
        }
        ("exact", [k]) => {
            let (base, queries) = (open("base.npy")?, open("queries.npy")?);
            exact::search(device, base.vectors(), queries.vectors(), k.parse()?, &exact::SearchParams::new())?
        }
        ("search", [codec, lists, probes, k]) => {
            let params = IndexParams::new().codec(codec.parse()?).lists(lists.parse()?);
            let index = Index::build(device, open("base.npy")?.vectors(), &params)?;
            index.search(
                open("queries.npy")?.vectors(),
                k.parse()?,
                &SearchParams::new().probes(probes.parse()?),
            )?
        }
        ("time", [codec, numbers @ ..]) => {
            let numbers = numbers.iter().map(|number| number.parse()).collect::<Result<Vec<_>, _>>()?;
            let (base, queries) = (open("base.npy")?, open("queries.npy")?);
            let (times, found) =
                time(base.vectors(), queries.vectors(), codec, numbers.try_into().or(Err(USAGE))?)?;
            write_npy(folder.join("times.npy"), MatrixView::from_slice(&times, [1, 4])?)?;
            found
        }
        _ => return Err(USAGE.into()),
    };
    write_npy(folder.join("ids.npy"), &found.ids)?;
    Ok(write_npy(folder.join("distances.npy"), &found.distances)?)
}

/// The numbers in a file, if there is one.
fn numbers(path: &Path) -> Outcome<Option<Vec<f32>>> {
    if !path.exists() {
        return Ok(None);
    }
    Ok(Some(VectorFile::open(path)?.vectors().downcast().ok_or("the numbers are not f32")?.to_vec()?))
}

fn encode(folder: &Path, codec: Codec) -> Outcome<()> {
    let rows = VectorFile::open(folder.join("rows.npy"))?;
    let parameters = numbers(&folder.join("parameters.npy"))?.unwrap_or_default();
    let (dim, rotation) = (rows.vectors().dim(), numbers(&folder.join("rotation.npy"))?);
    let quantizer =
        Quantizer::from_parameters(&Device::auto(), codec, dim, &parameters, rotation.as_deref())?;
    let codes = quantizer.encode(rows.vectors())?;
    write_npy(folder.join("codes.npy"), &codes)?;
    Ok(write_npy(folder.join("decoded.npy"), &quantizer.decode(&codes)?)?)
}

/// The least time of some calls in milliseconds, and the last one's result.
fn least_ms<T>(runs: usize, call: impl Fn() -> Result<T>) -> Result<(f32, T)> {
    let once = || {
        let start = Instant::now();
        call().map(|made| (1e3 * start.elapsed().as_secs_f32(), made))
    };
    (1..runs).try_fold(once()?, |(least, _), _| once().map(|(ms, made)| (least.min(ms), made)))
}

/// The CPU's times for training, appending, the batch of queries and one query; and the batch's results.
fn time(
    base: Vectors<'_>,
    queries: Vectors<'_>,
    codec: &str,
    [lists, probes, k, runs, singles]: [usize; 5],
) -> Result<([f32; 4], Neighbors)> {
    let (cpu, mut times, mut index) = (Device::cpu(), [0.0; 4], None);
    if codec != "exact" {
        let params = IndexParams::new().codec(codec.parse()?).lists(lists);
        let (train, empty) = least_ms(1, || Index::train(&cpu, base, &params))?;
        let (append, full) = least_ms(runs, || {
            let mut index = empty.to_device(&cpu)?;
            index.add(base).map(|_| index)
        })?;
        (times, index) = ([train, append, 0.0, 0.0], Some(full));
    }
    let search = |queries| match &index {
        Some(index) => index.search(queries, k, &SearchParams::new().probes(probes)),
        None => exact::search(&cpu, base, queries, k, &exact::SearchParams::new()),
    };
    let (batch, found) = least_ms(runs, || search(queries))?;
    let mut alone = vec![f32::INFINITY; singles];
    for query in (0..runs).flat_map(|_| 0..singles) {
        alone[query] = alone[query].min(least_ms(1, || search(queries.slice_rows(query..query + 1)?))?.0);
    }
    times[2..].copy_from_slice(&[batch, alone.iter().sum::<f32>() / singles as f32]);
    Ok((times, found))
}
