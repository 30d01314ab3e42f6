//! Small blocks of host memory that a thread keeps from call to call, so that a lone query allocates nothing.

use std::alloc::{Layout, dealloc};
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A thread keeps the latest so many, of up to this size.
const KEPT_BLOCKS: usize = 32;
const MOST_BYTES: usize = 32 << 10;

/// From the global allocator.
struct Block(NonNull<u8>, Layout);

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it owns the memory, which was allocated with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

thread_local! {
    static BLOCKS: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

fn is_small(layout: &Layout) -> bool {
    (1..=MOST_BYTES).contains(&layout.size())
}

impl Block {
    fn keep(self) {
        _ = BLOCKS.try_with(|blocks| {
            let mut blocks = blocks.borrow_mut();
            if blocks.len() == KEPT_BLOCKS {
                blocks.remove(0);
            }
            blocks.push(self);
        });
    }
}

/// An empty vector with just this capacity, if this thread has kept one.
pub(crate) fn reused<T>(capacity: usize) -> Option<Vec<T>> {
    let layout = Layout::array::<T>(capacity).ok().filter(is_small)?;
    let take = |blocks: &RefCell<Vec<Block>>| {
        let mut blocks = blocks.borrow_mut();
        blocks
            .iter()
            .rposition(|block| block.1 == layout)
            .map(|place| ManuallyDrop::new(blocks.remove(place)))
    };
    let block = BLOCKS.try_with(take).ok()??;
    // SAFETY: the block has the layout of this many values, and no other owner.
    Some(unsafe { Vec::from_raw_parts(block.0.as_ptr().cast(), 0, capacity) })
}

/// A vector whose memory stays with the thread that drops it.
pub struct Spare<T>(Vec<T>);

impl<T> Spare<T> {
    /// An empty one.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(reused(capacity).unwrap_or_else(|| Vec::with_capacity(capacity)))
    }

    /// This many copies.
    pub fn filled(value: T, count: usize) -> Self
    where
        T: Clone,
    {
        Self::of(count, std::iter::repeat_n(value, count))
    }

    /// These values, of which there are usually no more than `capacity`.
    pub fn of(capacity: usize, values: impl IntoIterator<Item = T>) -> Self {
        let mut all = Self::with_capacity(capacity);
        all.extend(values);
        all
    }
}

impl<T> From<Vec<T>> for Spare<T> {
    fn from(values: Vec<T>) -> Self {
        Self(values)
    }
}

impl<T> Deref for Spare<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for Spare<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T> Drop for Spare<T> {
    fn drop(&mut self) {
        if let Some(layout) = Layout::array::<T>(self.capacity()).ok().filter(is_small) {
            self.clear();
            let start = ManuallyDrop::new(std::mem::take(&mut self.0)).as_mut_ptr();
            Block(NonNull::new(start.cast()).expect("it has memory"), layout).keep();
        }
    }
}

/// A box whose memory stays with the thread that drops it.
pub struct SpareBox<T: ?Sized>(ManuallyDrop<Box<T>>);

impl<T: ?Sized> SpareBox<T> {
    /// `coerce` makes a trait object of the value.
    pub fn new<Value>(value: Value, coerce: impl FnOnce(Box<Value>) -> Box<T>) -> Self {
        let mut room = reused(1).unwrap_or_else(|| Vec::with_capacity(1));
        room.push(value);
        // SAFETY: a slice of one value has that value's layout.
        Self(ManuallyDrop::new(coerce(unsafe {
            Box::from_raw(Box::into_raw(room.into_boxed_slice()).cast())
        })))
    }
}

impl<T: ?Sized> Deref for SpareBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> Drop for SpareBox<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let boxed = unsafe { ManuallyDrop::take(&mut self.0) };
        if let Some(layout) = Some(Layout::for_value(&*boxed)).filter(is_small) {
            let value = Box::into_raw(boxed);
            // SAFETY: the box owned the value, and the block takes only its memory.
            unsafe { value.drop_in_place() };
            Block(NonNull::new(value.cast()).expect("it has memory"), layout).keep();
        }
    }
}

#[test]
fn memory_goes_round_and_values_are_dropped_once() {
    let counted = std::rc::Rc::new(());
    let first = Spare::of(1, [counted.clone()]).as_ptr();
    let boxed = SpareBox::<dyn std::any::Any>::new(counted.clone(), |own| own);
    assert_eq!((std::ptr::from_ref(&*boxed).cast(), std::rc::Rc::strong_count(&counted)), (first, 2));
    drop(boxed);
    assert!(std::rc::Rc::strong_count(&counted) == 1 && reused::<[u8; 8]>(1).is_none());
    assert_eq!(reused::<usize>(1).map(|room| room.as_ptr().cast()), Some(first));
}
