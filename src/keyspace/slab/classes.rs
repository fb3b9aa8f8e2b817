//! The sizes that records are rounded up to.
//!
//! They go in steps of 8 bytes up to 512. Above that, each is the largest of which some number fill
//! a page, so that no page has a remainder. The largest records have larger pages.

pub const SMALL_PAGE: usize = 32 << 10;
pub const LARGE_PAGE: usize = 128 << 10;
pub const FIRST_RECORD: usize = 64;
pub const LARGEST_EXACT: usize = 512;
const LARGEST_IN_SMALL_PAGE: usize = filling(SMALL_PAGE, 12);
/// Larger records come from the general allocator.
pub const LARGEST: usize = filling(LARGE_PAGE, 7);
pub const COUNT: usize = CLASSES[LARGEST / 8] as usize + 1;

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
    // Each class in use costs a page that is partly empty, so the finest steps are skipped.
    let count = (page_for(size) - FIRST_RECORD) / size;
    filling(page_for(size), if count > 24 { count / 2 * 2 } else { count })
}

/// By size, in units of 8 bytes.
const CLASSES: [u8; LARGEST / 8 + 1] = {
    let (mut classes, mut units) = ([0; _], 2);
    while units <= LARGEST / 8 {
        let is_next = rounded(units * 8) > rounded(units * 8 - 8);
        classes[units] = classes[units - 1] + is_next as u8;
        units += 1;
    }
    classes
};

const SIZES: [u16; COUNT] = {
    let (mut sizes, mut units) = ([0; _], 1);
    while units <= LARGEST / 8 {
        assert!(rounded(units * 8) >= units * 8);
        sizes[CLASSES[units] as usize] = rounded(units * 8) as u16;
        units += 1;
    }
    sizes
};

/// `size` is a positive multiple of 8, and at most `LARGEST`.
#[inline(always)]
pub fn class_of(size: usize) -> usize {
    if size <= LARGEST_EXACT { size / 8 - 1 } else { CLASSES[size / 8].into() }
}

pub fn size_of_class(class: usize) -> usize {
    SIZES[class].into()
}
