//! Streams and events: what each operation must follow.

use super::objects::{Event, Role, Stream};
use super::races::Clock;
use super::work::Work;
use super::{Handle, Machine, new_handle, thread_number};
use crate::codes::{
    INVALID_HANDLE, Result, STREAM_CAPTURE_IMPLICIT, STREAM_CAPTURE_ISOLATION, STREAM_CAPTURE_UNSUPPORTED,
};
use std::sync::Arc;

impl Machine {
    pub(crate) fn create_stream(&mut self, role: Role, priority: i32) -> Result<Handle> {
        let handle = new_handle();
        let context = self.current()?;
        let queue = self.claim_queue(context, handle);
        self.streams.insert(handle, Stream { context, role, priority, queue, clock: Clock::default(), capture: None });
        Ok(handle)
    }

    /// Its work still runs.
    pub(crate) fn destroy_stream(&mut self, handle: Handle) {
        self.captures.remove(&handle);
        if let Some(Stream { queue, .. }) = self.streams.remove(&handle) {
            self.queues[queue].in_use = false;
            self.hold(queue, false);
        }
    }

    /// The handle of a live stream, with 0, 1 and 2 turned into the current context's default streams.
    pub(crate) fn resolve(&mut self, handle: Handle) -> Result<Handle> {
        let role = match handle {
            0 | 1 => Role::Legacy,
            2 => Role::PerThread(thread_number()),
            _ if self.streams.contains_key(&handle) => return Ok(handle),
            _ => return Err(self.stale("stream", handle)),
        };
        let context = self.current()?;
        let known = self.streams.iter().find(|(_, stream)| stream.context == context && stream.role == role);
        match known {
            Some((&handle, _)) => Ok(handle),
            None => self.create_stream(role, 0),
        }
    }

    /// Resolves a stream for a call that enqueues work. The driver lets any context be current then, but a library
    /// that forgets to switch will also allocate in the wrong place.
    pub(crate) fn resolve_for_work(&mut self, handle: Handle) -> Result<Handle> {
        let handle = self.resolve(handle)?;
        let own = self.streams[&handle].context;
        let current = self.top();
        if own != current {
            self.violate(format!(
                "wrong context: work went to stream {handle:#x} of context {own:#x}, with {current:#x} current"
            ));
        }
        Ok(handle)
    }

    pub(super) fn stream_mut(&mut self, resolved: Handle) -> &mut Stream {
        self.streams.get_mut(&resolved).expect("it was resolved")
    }

    /// The other streams that this one waits for without being told to.
    pub(super) fn partners(&self, resolved: Handle) -> impl Iterator<Item = &Stream> {
        let Stream { context, role, .. } = self.streams[&resolved];
        let all = (role != Role::NonBlocking).then(|| self.streams.values()).into_iter().flatten();
        let blocking = all.filter(move |other| other.context == context && other.role != Role::NonBlocking);
        blocking.filter(move |other| (role == Role::Legacy) != (other.role == Role::Legacy))
    }

    /// What the stream's next operation would follow. This is an error, and spoils it, during a capture.
    pub(crate) fn pending_work(&mut self, resolved: Handle) -> Result<Clock> {
        if let Some(place) = self.streams[&resolved].capture.clone() {
            return Err(self.spoil(&place, STREAM_CAPTURE_UNSUPPORTED));
        }
        let capturing = self.partners(resolved).find_map(|partner| partner.capture.clone());
        if let Some(place) = capturing {
            return Err(self.spoil(&place, STREAM_CAPTURE_IMPLICIT));
        }
        let mut clock = self.streams[&resolved].clock.clone();
        self.partners(resolved).for_each(|partner| clock.join(&partner.clock));
        Ok(clock)
    }

    /// Adds work to a stream, or to its capture.
    pub(crate) fn enqueue(&mut self, resolved: Handle, work: impl Into<Arc<Work>>) -> Result {
        if self.streams[&resolved].capture.is_some() {
            return self.capture_work(resolved, work.into());
        }
        self.enqueue_after(resolved, &Clock::default(), work.into())
    }

    fn enqueue_after(&mut self, resolved: Handle, other: &Clock, work: Arc<Work>) -> Result {
        let mut clock = self.pending_work(resolved)?;
        clock.join(other);
        self.add(self.streams[&resolved].queue, &mut clock, work)?;
        self.stream_mut(resolved).clock = clock;
        Ok(())
    }

    pub(crate) fn create_event(&mut self, timing: bool) -> Result<Handle> {
        let handle = new_handle();
        let context = self.current()?;
        self.events.insert(handle, Event { context, timing, ..Event::default() });
        Ok(handle)
    }

    fn event(&mut self, handle: Handle) -> Result<Event> {
        self.events.get(&handle).cloned().ok_or_else(|| self.stale("event", handle))
    }

    /// An event for the host to ask about.
    pub(crate) fn uncaptured_event(&mut self, handle: Handle) -> Result<Event> {
        let event = self.event(handle)?;
        if let Some(place) = &event.capture {
            return Err(self.spoil(place, crate::codes::CAPTURED_EVENT));
        }
        Ok(event)
    }

    pub(crate) fn record(&mut self, handle: Handle, resolved: Handle) -> Result {
        let mut event = self.event(handle)?;
        if event.context != self.streams[&resolved].context {
            return Err(INVALID_HANDLE);
        }
        event.capture = self.streams[&resolved].capture.clone();
        if event.capture.is_none() {
            self.enqueue(resolved, Work::Stamp(event.time.insert(Arc::default()).clone()))?;
            event.clock = self.streams[&resolved].clock.clone();
        }
        self.events.insert(handle, event);
        Ok(())
    }

    pub(crate) fn wait_event(&mut self, resolved: Handle, handle: Handle) -> Result {
        let event = self.event(handle)?;
        match (event.capture, self.streams[&resolved].capture.clone()) {
            (Some(place), _) => self.join_capture(resolved, place),
            (None, Some(own)) => Err(self.spoil(&own, STREAM_CAPTURE_ISOLATION)),
            (None, None) => self.enqueue_after(resolved, &event.clock, Arc::new(Work::Nothing)),
        }
    }
}
