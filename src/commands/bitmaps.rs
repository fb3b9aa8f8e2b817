//! The bitmaps commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
