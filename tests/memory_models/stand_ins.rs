//! What the checked files need of the rest of the SDK, in a process with one healthy context and no capture.

pub(crate) mod sync {
    pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
}

pub(crate) mod driver {
    pub(crate) use crate::gpu as stream;
}

pub(crate) mod process {
    pub(crate) fn forked() -> bool {
        false
    }

    pub(crate) fn forked_error() -> crate::error::CudaError {
        unreachable!()
    }

    pub(crate) fn thread_number() -> usize {
        0
    }
}

pub(crate) mod report {
    pub(crate) fn clean_up<T>(_what: &str, mut step: impl FnMut() -> crate::error::Result<T>) -> Option<T> {
        step().ok()
    }
}

pub(crate) mod stats {
    pub(crate) struct Count;

    pub(crate) enum Counter {
        DriverStreams,
    }

    impl Counter {
        pub(crate) fn hold(self, _amount: usize) -> Count {
            Count
        }
    }
}

pub(crate) mod wait {
    use crate::error::Result;

    pub(crate) fn is_in_interpreter() -> bool {
        false
    }

    pub(crate) fn detached<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub(crate) fn until(mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
        while !condition()? {
            shuttle::thread::yield_now();
        }
        Ok(())
    }
}

pub(crate) mod context {
    use crate::error::Result;

    #[derive(Default)]
    pub(crate) struct Core;

    #[derive(Default)]
    pub(crate) struct Shared {
        pub(crate) core: std::sync::Arc<Core>,
    }

    impl Core {
        pub(crate) fn check(&self) -> Result<()> {
            Ok(())
        }

        pub(crate) fn activate(&self) -> Result<&Self> {
            Ok(self)
        }

        pub(crate) fn is_known_lost(&self) -> bool {
            false
        }

        pub(crate) fn is_primary(&self) -> bool {
            true
        }

        pub(crate) fn destroy_later<H>(&self, _: reclaim::JobKind, _: &str, _: H, _: impl FnMut() -> Result<()>) {}
    }

    pub(crate) mod reclaim {
        pub(crate) enum JobKind {
            Polling,
        }

        pub(crate) fn poll(_: JobKind, _: impl FnMut() -> bool) {}

        pub(crate) fn note_held_by_capture() {}
    }
}

pub(crate) mod turns {
    pub(crate) fn take(_: &crate::memory::Allocation) -> crate::error::Result<()> {
        Ok(())
    }
}
