//! The sizes that records are rounded up to.
//!
//! They go in steps of 4 bytes up to 128, and of 8 up to 512. Above that, each is the largest of which
//! some number fill a page, so that no page has a remainder. The largest records have larger pages.

use std::sync::OnceLock;

pub const SMALL_PAGE: usize = 32 << 10;
pub const LARGE_PAGE: usize = 128 << 10;
pub const FIRST_RECORD: usize = 64;
pub const STEP: usize = 4;
/// A free record holds an address.
pub const SMALLEST: usize = 8;
pub const LARGEST_EXACT: usize = 128;
const LARGEST_STEPPED: usize = 512;
const LARGEST_IN_SMALL_PAGE: usize = filling(SMALL_PAGE, 12);
/// Larger records come from the general allocator.
pub const LARGEST: usize = filling(LARGE_PAGE, 7);
pub const COUNT: usize = CLASSES[LARGEST / STEP] as usize + 1;

/// One less than the step between the classes in use from `LARGEST_EXACT` to `LARGEST_STEPPED`. The
/// first such record fixes it, since a record must be freed to the class that it came from.
static STEP_MASK: OnceLock<usize> = OnceLock::new();

/// Each class in use costs each shard a partly empty page, so many shards use fewer classes.
pub fn choose_classes_for(shards: usize) {
    STEP_MASK.get_or_init(|| match shards {
        ..8 => 7,
        8..16 => 15,
        16.. => 31,
    });
}

/// The size of which `count` fill a page.
const fn filling(page: usize, count: usize) -> usize {
    (page - FIRST_RECORD) / count / 8 * 8
}

#[inline(always)]
pub const fn page_for(size: usize) -> usize {
    if size <= LARGEST_IN_SMALL_PAGE { SMALL_PAGE } else { LARGE_PAGE }
}

const fn rounded(size: usize) -> usize {
    if size <= LARGEST_EXACT {
        return size;
    }
    let size = size.next_multiple_of(8);
    if size <= LARGEST_STEPPED {
        return size;
    }
    // Each class in use costs a page that is partly empty, so the finest steps are skipped. Those that
    // hold the common values of 1 KB and 4 KB are not.
    let count = (page_for(size) - FIRST_RECORD) / size;
    filling(page_for(size), if count > 32 { count / 2 * 2 } else { count })
}

/// By size, in steps.
const CLASSES: [u8; LARGEST / STEP + 1] = {
    let (mut classes, mut units) = ([0; _], 2);
    while units <= LARGEST / STEP {
        let is_next = rounded(units * STEP) > rounded(units * STEP - STEP);
        classes[units] = classes[units - 1] + is_next as u8;
        units += 1;
    }
    classes
};

const SIZES: [u16; COUNT] = {
    let (mut sizes, mut units) = ([0; _], 1);
    while units <= LARGEST / STEP {
        assert!(rounded(units * STEP) >= units * STEP);
        sizes[CLASSES[units] as usize] = rounded(units * STEP) as u16;
        units += 1;
    }
    sizes
};

/// `size` is a multiple of `STEP`, from `SMALLEST` to `LARGEST`.
#[inline(always)]
pub fn class_of(size: usize) -> usize {
    if size <= LARGEST_EXACT {
        return size / STEP - 1;
    }
    let mask = if size <= LARGEST_STEPPED { *STEP_MASK.get_or_init(|| 7) } else { 0 };
    CLASSES[((size + mask) & !mask) / STEP].into()
}

pub fn size_of_class(class: usize) -> usize {
    SIZES[class].into()
}
