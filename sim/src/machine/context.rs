//! Devices, contexts, and each thread's stack of contexts.

use super::memory::Kind;
use super::{Handle, Machine, Sim, new_handle, thread_number};
use crate::codes::{CONTEXT_IS_DESTROYED, INVALID_CONTEXT, INVALID_DEVICE, Result};

pub(crate) struct Device {
    pub(crate) capacity: usize,
    pub(crate) primary: Handle,
    pub(crate) primary_flags: u32,
    pub(crate) retains: usize,
    pub(crate) default_pool: Handle,
}

impl Default for Device {
    fn default() -> Self {
        Self { capacity: 16 << 30, primary: new_handle(), primary_flags: 0, retains: 0, default_pool: new_handle() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) device: usize,
    /// A primary context's handle recurs after a reset. This does not.
    pub(crate) id: u64,
    pub(crate) alive: bool,
}

impl Machine {
    pub(crate) fn device(&self, number: i32) -> Result<usize> {
        usize::try_from(number).ok().filter(|&index| index < self.visible.len()).ok_or(INVALID_DEVICE)
    }

    pub(crate) fn open_context(&mut self, handle: Handle, device: usize) {
        self.contexts.insert(handle, Context { device, id: new_handle() as u64, alive: true });
    }

    pub(crate) fn context(&self, handle: Handle) -> Result<Context> {
        let context = *self.contexts.get(&handle).ok_or(INVALID_CONTEXT)?;
        if context.alive { Ok(context) } else { Err(CONTEXT_IS_DESTROYED) }
    }

    /// The top of this thread's stack, alive or not, or 0.
    pub(crate) fn top(&self) -> Handle {
        self.stacks.get(&thread_number()).and_then(|stack| stack.last().copied()).unwrap_or(0)
    }

    pub(crate) fn current(&self) -> Result<Handle> {
        self.context(self.top()).map(|_| self.top())
    }

    pub(crate) fn push(&mut self, context: Handle) {
        self.stacks.entry(thread_number()).or_default().push(context);
    }

    pub(crate) fn pop(&mut self) -> Result<Handle> {
        let stack = self.stacks.get_mut(&thread_number()).ok_or(INVALID_CONTEXT)?;
        let top = stack.pop();
        if stack.is_empty() {
            self.stacks.remove(&thread_number());
        }
        top.ok_or(INVALID_CONTEXT)
    }
}

impl Sim {
    /// Lets the context's work finish, and destroys everything in it but pool memory.
    pub(crate) fn close_context(&mut self, handle: Handle) {
        let Some(context) = self.contexts.get_mut(&handle).filter(|context| context.alive) else { return };
        context.alive = false;
        let streams: Vec<_> =
            self.streams.iter().filter(|(_, stream)| stream.context == handle).map(|(key, _)| *key).collect();
        for stream in streams {
            self.destroy_stream(stream);
        }
        // Another thread may open a primary context again during the wait, and what it makes must survive.
        let newest = new_handle();
        let regions = self.memory.owned_by(handle);
        let all = self.all_work(handle);
        _ = self.synchronize(&all);

        let machine = &mut **self;
        let survives = |key: &Handle, context: Handle| context != handle || *key > newest;
        machine.events.retain(|key, event| survives(key, event.context));
        machine.modules.retain(|key, module| survives(key, module.context));
        machine.functions.retain(|_, function| machine.modules.contains_key(&function.module));
        machine.graphs.retain(|key, graph| survives(key, graph.context));
        machine.executables.retain(|key, graph| survives(key, graph.context));
        for region in regions.iter().filter(|region| region.kind != Kind::Pooled) {
            machine.memory.remove(region);
        }
    }
}
