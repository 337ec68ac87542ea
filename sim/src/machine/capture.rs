//! Stream capture, and the calls that spoil it. A graph replays its nodes in the order that they were captured.

use super::objects::{Place, Role};
use super::work::Work;
use super::{Graph, Handle, Machine, new_handle, thread_number};
use crate::codes::*;
use std::{cell::Cell, collections::BTreeSet, sync::Arc};

pub(crate) const GLOBAL: u32 = 0;
pub(crate) const RELAXED: u32 = 2;

thread_local!(pub(crate) static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) });

/// It is kept under the handle of the stream on which it began.
pub(super) struct Capture {
    id: usize,
    mode: u32,
    thread: usize,
    nodes: Vec<Arc<Work>>,
    spoiled: bool,
}

impl Machine {
    fn capture_at(&mut self, place: &Place) -> Option<&mut Capture> {
        self.captures.get_mut(&place.origin).filter(|capture| capture.id == place.id)
    }

    pub(super) fn spoil(&mut self, place: &Place, code: Code) -> Code {
        if let Some(capture) = self.capture_at(place) {
            capture.spoiled = true;
        }
        code
    }

    fn spoil_all(&mut self, chosen: impl Fn(Handle, &Capture) -> bool) -> Result {
        let mut result = Ok(());
        for (origin, capture) in &mut self.captures {
            if chosen(self.streams[origin].context, capture) {
                capture.spoiled = true;
                result = Err(STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        result
    }

    /// For a call that a graph could not repeat. Whose captures forbid it depends on their modes and this thread's.
    pub(crate) fn forbid_during_capture(&mut self) -> Result {
        let own_mode = THREAD_MODE.get();
        let thread = thread_number();
        self.spoil_all(|_, capture| match own_mode {
            RELAXED => false,
            _ if capture.thread == thread => capture.mode != RELAXED,
            _ => own_mode == GLOBAL && capture.mode == GLOBAL,
        })
    }

    /// For a wait on the whole context, which no mode allows.
    pub(crate) fn forbid_any_capture(&mut self, context: Handle) -> Result {
        self.spoil_all(|owner, _| owner == context)
    }

    /// 0 for none, 1 for a capture, and 2 for a spoiled one.
    pub(crate) fn capture_status(&mut self, resolved: Handle) -> Result<u32> {
        if self.partners(resolved).any(|partner| partner.capture.is_some()) {
            return Err(STREAM_CAPTURE_IMPLICIT);
        }
        let place = self.streams[&resolved].capture.clone();
        Ok(place.map_or(0, |place| if self.capture_at(&place).is_some_and(|capture| !capture.spoiled) { 1 } else { 2 }))
    }

    pub(crate) fn begin_capture(&mut self, origin: Handle, mode: u32) -> Result {
        let stream = self.stream_mut(origin);
        let id = new_handle();
        if stream.role == Role::Legacy {
            return Err(STREAM_CAPTURE_UNSUPPORTED);
        }
        if stream.capture.is_some() {
            return Err(ILLEGAL_STATE);
        }
        stream.capture = Some(Place { origin, id, after: BTreeSet::new() });
        self.captures.insert(origin, Capture { id, mode, thread: thread_number(), nodes: Vec::new(), spoiled: false });
        Ok(())
    }

    pub(super) fn capture_work(&mut self, resolved: Handle, work: Arc<Work>) -> Result {
        let mut place = self.stream_mut(resolved).capture.take().expect("the caller checked");
        let added = self.capture_at(&place).filter(|capture| !capture.spoiled).map(|capture| {
            capture.nodes.push(work);
            capture.nodes.len()
        });
        place.after.extend(added);
        self.stream_mut(resolved).capture = Some(place);
        added.map(drop).ok_or(STREAM_CAPTURE_INVALIDATED)
    }

    /// Makes a stream wait for an event that was recorded at `place`.
    pub(super) fn join_capture(&mut self, resolved: Handle, mut place: Place) -> Result {
        self.capture_at(&place).ok_or(INVALID_VALUE)?;
        match self.streams[&resolved].capture.clone() {
            Some(own) if own.id != place.id => return Err(self.spoil(&own, STREAM_CAPTURE_MERGE)),
            own => place.after.extend(own.into_iter().flat_map(|own| own.after)),
        }
        self.stream_mut(resolved).capture = Some(place);
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, origin: Handle) -> Result<Graph> {
        let context = self.streams[&origin].context;
        let place = self.streams[&origin].capture.clone().ok_or(ILLEGAL_STATE)?;
        let Some(capture) = self.captures.remove(&origin) else {
            return Err(self.spoil(&place, STREAM_CAPTURE_UNMATCHED));
        };
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|other| other.id == place.id);
        }
        match capture {
            Capture { spoiled: true, .. } => Err(STREAM_CAPTURE_INVALIDATED),
            Capture { mode, thread, .. } if mode != RELAXED && thread != thread_number() => {
                Err(STREAM_CAPTURE_WRONG_THREAD)
            }
            Capture { nodes, .. } if nodes.len() > place.after.len() => Err(STREAM_CAPTURE_UNJOINED),
            Capture { nodes, .. } => Ok(Graph::new(context, nodes)),
        }
    }
}
