//! What a device says of itself.

use super::refusal::unsupported;
use super::{exports, pointers::Ptr};
use crate::codes::Result;
use crate::machine::Sim;
use crate::model::*;
use crate::visible;

pub(super) const MAX_SHARED_BYTES: usize = 227 << 10;

fn attribute(number: i32, device: i32) -> Result<i32> {
    let model = model();
    Ok(match number {
        1..=3 => 1024,       // Threads in a block, and its width and height.
        4 => 64,             // Its depth.
        5 => i32::MAX,       // A grid's width.
        6 | 7 => 65_535,     // Its height and depth.
        8 => 48 << 10,       // Shared memory for a block.
        9 => 64 << 10,       // Constant memory.
        10 => 32,            // The size of a warp.
        12 | 82 => 64 << 10, // Registers for a block, and on a multiprocessor.
        16 => MULTIPROCESSORS as i32,
        17 | 18 | 20 | 35 => 0, // A watchdog, shared DRAM, an exclusive mode, Windows' TCC.
        19 | 31 | 41 | 95 => 1, // Mapped memory, overlap, unified addresses, cooperation.
        33 => device + 1,       // The PCI bus.
        34 | 50 => 0,           // The device and the domain there.
        39 => THREADS_PER_MULTIPROCESSOR as i32,
        75 => model.capability.0 as i32,
        76 => model.capability.1 as i32,
        81 => SHARED_BYTES_PER_MULTIPROCESSOR as i32,
        83 | 88 | 89 | 102 | 119 | 120 => 0, // Managed, pageable, virtual and exported memory, and clusters.
        87 => 2,                             // How much faster floats are than doubles.
        97 => MAX_SHARED_BYTES as i32,       // Shared memory for a block that asks.
        106 => BLOCKS_PER_MULTIPROCESSOR as i32,
        115 => model.has_memory_pools.into(),
        _ => return Err(unsupported(&format!("device attribute {number}"))),
    })
}

fn write_uuid(sim: &Sim, uuid: Ptr<[u8; 16]>, device: i32) -> Result {
    uuid.set(visible::uuid(sim.visible[sim.device(device)?]))
}

exports!(
    #[Init]
    fn cuDeviceGetCount(sim: &mut Sim, count: Ptr<i32>) -> Result {
        count.set(sim.visible.len() as i32)
    }

    #[Init]
    fn cuDeviceGet(sim: &mut Sim, device: Ptr<i32>, number: i32) -> Result {
        sim.device(number)?;
        device.set(number)
    }

    #[Init]
    fn cuDeviceGetName(sim: &mut Sim, name: Ptr<u8>, room: i32, device: i32) -> Result {
        sim.device(device)?;
        name.set_text("cushare simulator", room.max(0) as usize)
    }

    #[Init]
    fn cuDeviceTotalMem_v2(sim: &mut Sim, bytes: Ptr<usize>, device: i32) -> Result {
        bytes.set(sim.devices[sim.device(device)?].capacity)
    }

    #[Init]
    fn cuDeviceGetAttribute(sim: &mut Sim, value: Ptr<i32>, number: i32, device: i32) -> Result {
        value.set(attribute(number, sim.visible[sim.device(device)?].into())?)
    }

    #[Init]
    fn cuDeviceComputeCapability(sim: &mut Sim, major: Ptr<u32>, minor: Ptr<u32>, device: i32) -> Result {
        sim.device(device)?;
        major.set(model().capability.0)?;
        minor.set(model().capability.1)
    }

    #[Init]
    fn cuDeviceGetUuid(sim: &mut Sim, uuid: Ptr<[u8; 16]>, device: i32) -> Result {
        write_uuid(sim, uuid, device)
    }

    #[Init]
    fn cuDeviceGetUuid_v2(sim: &mut Sim, uuid: Ptr<[u8; 16]>, device: i32) -> Result {
        write_uuid(sim, uuid, device)
    }

    #[Init]
    fn cuDeviceGetPCIBusId(sim: &mut Sim, text: Ptr<u8>, room: i32, device: i32) -> Result {
        text.set_text(&format!("0000:{:02X}:00.0", sim.visible[sim.device(device)?] + 1), room.max(0) as usize)
    }
);
