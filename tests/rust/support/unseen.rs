//! Another library's memory and work, which the SDK does not see.

use super::*;

pub struct ForeignMemory {
    context: usize,
    pub address: usize,
}

impl ForeignMemory {
    pub fn holding(context: &Context, values: &[i32]) -> Result<Self> {
        let context = context.handle()?;
        let address = inside(context, || {
            let address = cu!(driver(), cuMemAlloc_v2(size_of_val(values)) -> out);
            cu!(driver(), must cuMemcpyHtoD_v2(address, values.as_ptr() as usize, size_of_val(values)));
            cu!(driver(), must cuStreamSynchronize(0));
            address
        });
        Ok(Self { context, address })
    }
}

impl Drop for ForeignMemory {
    fn drop(&mut self) {
        inside(self.context, || cu!(driver(), must cuMemFree_v2(self.address)));
    }
}

/// One int of pinned host memory.
pub struct ForeignStaging {
    context: usize,
    address: usize,
}

impl ForeignStaging {
    pub fn new(context: &Context) -> Result<Self> {
        let context = context.handle()?;
        Ok(Self { context, address: inside(context, || cu!(driver(), cuMemHostAlloc(4, 0) -> out)) })
    }

    pub fn set(&self, value: i32) {
        // SAFETY: this value owns the int.
        unsafe { (self.address as *mut i32).write_volatile(value) };
    }

    /// A context must be current.
    pub fn upload(&self, value: i32, target: usize, stream: usize) {
        self.set(value);
        cu!(driver(), must cuMemcpyHtoDAsync_v2(target, self.address, 4, stream));
    }
}

impl Drop for ForeignStaging {
    fn drop(&mut self) {
        inside(self.context, || cu!(driver(), must cuMemFreeHost(self.address)));
    }
}

impl Kernels {
    /// Launches `add` through the driver. A context must be current.
    pub fn add_unseen(&self, stream: usize, input: usize, output: usize, amount: usize, count: usize) -> Result<()> {
        driver().launch(self.add.handle()?, count.div_ceil(64), 64, stream, [input, output, amount, count]);
        Ok(())
    }
}

/// A library that does part of its work on a stream of its own, and waits for it. It serves one lane.
pub struct Detour {
    stream: usize,
    memory: ForeignMemory,
}

impl Detour {
    pub fn new(context: &Context, max_count: usize) -> Result<Self> {
        let stream = inside(context.handle()?, || cu!(driver(), cuStreamCreate(1) -> out));
        Ok(Self { stream, memory: ForeignMemory::holding(context, &vec![0; max_count])? })
    }

    pub fn add(&self, kernels: &Kernels, lane: &Lane, input: &Buffer, output: &Buffer, amount: usize) -> Result<()> {
        let lanes_stream = lane.stream()?.handle()?;
        let count = lane.shape()[0];
        if !lane.is_capturing() {
            cu!(driver(), must cuStreamSynchronize(lanes_stream));
            kernels.add_unseen(self.stream, input.address()?, self.memory.address, amount, count)?;
            cu!(driver(), must cuStreamSynchronize(self.stream));
        }
        kernels.add_unseen(lanes_stream, self.memory.address, output.address()?, 0, count)
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        inside(self.memory.context, || cu!(driver(), must cuStreamDestroy_v2(self.stream)));
    }
}
