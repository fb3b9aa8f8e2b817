//! How a `Value` holds any module type.

use super::{Collection, Value};
use crate::module::ModuleValue;
use minium_base::memory::footprint;
use std::any::Any;

pub struct Module(pub Box<dyn ModuleValue>);

impl Module {
    pub fn encoding(&self) -> &'static str {
        self.0.encoding()
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(size_of_val(&*self.0)) + self.0.heap_bytes()
    }

    pub fn allocations(&self) -> usize {
        1 + self.0.allocations()
    }
}

impl Clone for Module {
    fn clone(&self) -> Self {
        Self(self.0.copy())
    }
}

impl<T: ModuleValue> Collection for T {
    #[inline]
    fn of(value: &Value) -> Option<&Self> {
        (&*Module::of(value)?.0 as &dyn Any).downcast_ref()
    }

    #[inline]
    fn of_mut(value: &mut Value) -> Option<&mut Self> {
        (&mut *Module::of_mut(value)?.0 as &mut dyn Any).downcast_mut()
    }
}

impl<T: ModuleValue> From<T> for Value {
    fn from(value: T) -> Self {
        Value::Module(Module(Box::new(value)))
    }
}
