//! The members' names, numbered densely, and kept in pages so that growth never copies them all.

use super::node::{NONE, NodeId};
use minium_base::memory::{footprint, relocate};
use minium_base::prefetch;

pub type MemberId = u32;

const PAGE: usize = 1024;
const LONGEST_INLINE: usize = 18;

#[derive(Clone)]
enum Member {
    Inline { node: NodeId, len: u8, name: [u8; LONGEST_INLINE] },
    Boxed { node: NodeId, name: Box<[u8]> },
}

const _: () = assert!(size_of::<Member>() == 24);

#[derive(Clone, Default)]
pub struct MemberNames {
    /// All but the last are full, and none is empty.
    pages: Vec<Vec<Member>>,
    boxes: usize,
    boxed_bytes: usize,
}

impl MemberNames {
    pub fn heap_bytes(&self) -> usize {
        let page_bytes = |capacity| footprint(capacity * size_of::<Member>());
        footprint(self.pages.capacity() * size_of::<Vec<Member>>())
            + self.pages.len().saturating_sub(1) * page_bytes(PAGE)
            + self.pages.last().map_or(0, |page| page_bytes(page.capacity()))
            + self.boxed_bytes
    }

    pub fn allocations(&self) -> usize {
        self.pages.len() + self.boxes
    }

    /// Moves a member's name to fresh memory.
    pub fn relocate(&mut self, id: usize) -> Option<usize> {
        let page = self.pages.get_mut(id / PAGE)?;
        if let Member::Boxed { name, .. } = page.get_mut(id % PAGE)? {
            return Some(relocate(name.len(), name));
        }
        Some(0)
    }

    #[inline(always)]
    fn member(&self, id: MemberId) -> &Member {
        &self.pages[id as usize / PAGE][id as usize % PAGE]
    }

    #[inline(always)]
    fn member_mut(&mut self, id: MemberId) -> &mut Member {
        &mut self.pages[id as usize / PAGE][id as usize % PAGE]
    }

    #[inline(always)]
    pub fn prefetch(&self, id: MemberId) {
        let start = std::ptr::from_ref(self.member(id)).cast::<u8>();
        prefetch(start);
        prefetch(start.wrapping_add(size_of::<Member>() - 1));
    }

    #[inline(always)]
    pub fn name(&self, id: MemberId) -> &[u8] {
        match self.member(id) {
            Member::Inline { len, name, .. } => &name[..usize::from(*len)],
            Member::Boxed { name, .. } => name,
        }
    }

    /// The node of the lowest lane that holds the member's score.
    #[inline(always)]
    pub fn node(&self, id: MemberId) -> NodeId {
        let (Member::Inline { node, .. } | Member::Boxed { node, .. }) = self.member(id);
        *node
    }

    #[inline(always)]
    pub fn set_node(&mut self, id: MemberId, holder: NodeId) {
        let (Member::Inline { node, .. } | Member::Boxed { node, .. }) = self.member_mut(id);
        *node = holder;
    }

    /// Adds a member that is in no node yet.
    pub fn push(&mut self, name: &[u8]) -> MemberId {
        let member = if name.len() <= LONGEST_INLINE {
            let mut inline = [0; LONGEST_INLINE];
            inline[..name.len()].copy_from_slice(name);
            Member::Inline { node: NONE, len: name.len() as u8, name: inline }
        } else {
            self.boxes += 1;
            self.boxed_bytes += footprint(name.len());
            Member::Boxed { node: NONE, name: name.into() }
        };
        if self.pages.last().is_none_or(|page| page.len() == PAGE) {
            self.pages.push(Vec::new());
        }
        let full_pages = self.pages.len() - 1;
        let page = &mut self.pages[full_pages];
        let len = page.len();
        if len == page.capacity() {
            // Spare room is at most a quarter of the whole member names.
            page.reserve_exact(((full_pages * PAGE + len) / 4).max(4).min(PAGE - len));
        }
        page.push(member);
        let id = full_pages * PAGE + len;
        assert!(id < NONE as usize, "a sorted set holds at most 2^32 - 1 members");
        id as MemberId
    }

    /// Removes a member, and gives its id to the last one.
    pub fn swap_remove(&mut self, id: MemberId) {
        let full_pages = self.pages.len() - 1;
        let page = &mut self.pages[full_pages];
        let mut removed = page.pop().expect("no page is empty");
        let len = page.len();
        if len == 0 {
            self.pages.pop();
        } else if full_pages == 0 && len < page.capacity() / 4 {
            page.shrink_to(len * 2);
        }
        if (id as usize) < full_pages * PAGE + len {
            std::mem::swap(self.member_mut(id), &mut removed);
        }
        if let Member::Boxed { name, .. } = removed {
            self.boxes -= 1;
            self.boxed_bytes -= footprint(name.len());
        }
    }
}
