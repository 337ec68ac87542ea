//! A thread's stack of open scopes, which may end in any order.
//!
//! Two async tasks on one thread can end their scopes in the order they began. A scope that is not innermost is taken
//! out from beneath the others. Where that cannot be done, it is undone when everything inside it has ended too.

use crate::error::{CudaError, Result};
use parking_lot::Mutex;
use std::{cell::RefCell, marker::PhantomData, sync::Arc, thread::LocalKey};

/// A change that a scope undoes. A thread that exits just drops it.
pub(crate) trait Undo: 'static {
    fn undo(self);

    /// Takes this change out from beneath later ones, leaving what they made current. Says whether it could.
    fn withdraw(&mut self, later: &mut [&mut Self]) -> bool;
}

pub(crate) struct Stack<T> {
    entries: Vec<Entry<T>>,
    next: u64,
    /// The scopes that other threads have dropped, which only this thread can undo.
    abandoned: Option<Arc<Mutex<Vec<u64>>>>,
}

struct Entry<T> {
    id: u64,
    ended: bool,
    change: T,
}

pub(crate) type Home<T> = &'static LocalKey<RefCell<Stack<T>>>;

impl<T> Stack<T> {
    pub(crate) const fn new() -> RefCell<Self> {
        RefCell::new(Self { entries: Vec::new(), next: 0, abandoned: None })
    }

    /// The open scopes, innermost first.
    pub(crate) fn open(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().rev().filter(|entry| !entry.ended).map(|entry| &mut entry.change)
    }

    /// Says whether an ended scope may now lie beneath an open one.
    #[inline]
    fn mark_ended(&mut self, id: u64) -> bool {
        let abandoned = self.abandoned.as_ref().map(|list| std::mem::take(&mut *list.lock())).unwrap_or_default();
        if let Some(innermost) = self.entries.last_mut().filter(|entry| entry.id == id && abandoned.is_empty()) {
            innermost.ended = true;
            return false;
        }
        for entry in &mut self.entries {
            entry.ended |= entry.id == id || abandoned.contains(&entry.id);
        }
        true
    }
}

/// Without this, tasks whose scopes always overlap would deepen the stack for ever.
#[cold]
fn withdraw_ended<T: Undo>(stack: &RefCell<Stack<T>>) {
    let mut entries = std::mem::take(&mut stack.borrow_mut().entries);
    let mut withdrawn = Vec::new();
    for index in (0..entries.len()).rev() {
        let (earlier, later) = entries.split_at_mut(index + 1);
        if earlier[index].ended {
            let mut later: Vec<_> = later.iter_mut().map(|entry| &mut entry.change).collect();
            if !earlier[index].change.withdraw(&mut later) {
                break;
            }
            withdrawn.push(entries.remove(index));
        }
    }
    stack.borrow_mut().entries.splice(..0, entries);
}

/// Ends its scope when dropped.
pub(crate) struct Open<T: Undo> {
    home: Home<T>,
    id: u64,
    on_this_thread: PhantomData<*const ()>,
}

impl<T: Undo> Open<T> {
    /// Opens a scope for the change that `make` applies.
    #[inline]
    pub(crate) fn begin(home: Home<T>, make: impl FnOnce() -> Result<T>) -> Result<Self> {
        let id = home.try_with(|stack| -> Result<u64> {
            let change = make()?;
            let mut stack = stack.borrow_mut();
            let id = stack.next;
            stack.next += 1;
            stack.entries.push(Entry { id, ended: false, change });
            Ok(id)
        });
        let id = id.map_err(|_| CudaError::Closed("a scope cannot begin on a thread that is exiting".into()))??;
        Ok(Self { home, id, on_this_thread: PhantomData })
    }

    /// Marks every scope inside this one as ended, for when the code that opened them has returned.
    pub(crate) fn end_inner_scopes(&self) {
        self.home.with_borrow_mut(|stack| stack.entries.iter_mut().for_each(|entry| entry.ended |= entry.id > self.id));
    }

    /// Turns this into a value that other threads can hold.
    #[cfg(feature = "ffi")]
    pub(crate) fn into_portable(self) -> Portable<T> {
        let this = std::mem::ManuallyDrop::new(self);
        let abandoned = this.home.with_borrow_mut(|stack| stack.abandoned.get_or_insert_default().clone());
        Portable { home: this.home, id: this.id, thread: super::process::thread_number(), abandoned }
    }
}

impl<T: Undo> Drop for Open<T> {
    #[inline]
    fn drop(&mut self) {
        _ = self.home.try_with(|stack| {
            let buried = stack.borrow_mut().mark_ended(self.id);
            // Undoing can drop objects that open scopes themselves, so the stack is not borrowed meanwhile.
            let next = || stack.borrow_mut().entries.pop_if(|entry| entry.ended);
            while let Some(entry) = next() {
                entry.change.undo();
            }
            if buried {
                withdraw_ended(stack);
            }
        });
    }
}

/// An open scope that may be dropped anywhere. Dropped elsewhere, it is undone when its thread next ends a scope.
#[cfg(feature = "ffi")]
pub(crate) struct Portable<T: Undo> {
    home: Home<T>,
    id: u64,
    thread: usize,
    abandoned: Arc<Mutex<Vec<u64>>>,
}

#[cfg(feature = "ffi")]
impl<T: Undo> Drop for Portable<T> {
    fn drop(&mut self) {
        if self.thread == super::process::thread_number() {
            drop(Open { home: self.home, id: self.id, on_this_thread: PhantomData });
        } else if !super::process::forked() {
            self.abandoned.lock().push(self.id);
        }
    }
}
