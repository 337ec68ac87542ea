//! Starting up, errors and contexts.

use super::{exports, pointers::Ptr, refusal};
use crate::codes::{self, Code, INVALID_CONTEXT, INVALID_VALUE, NOT_SUPPORTED, Result};
use crate::machine::{FORKED, Handle, Sim, new_handle};
use crate::model::{bad_setting, model};
use std::sync::atomic::Ordering::Relaxed;

pub(super) const HIGHEST_PRIORITY: i32 = -5;

unsafe extern "C" {
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> i32;
}

extern "C" fn in_child() {
    FORKED.store(true, Relaxed);
}

// These two are not counted and cannot be failed, since they only explain another call's failure.
#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: Code, text: Ptr<*const u8>) -> Code {
    codes::describe(code).and_then(|(name, _)| text.set(name.as_ptr())).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: Code, text: Ptr<*const u8>) -> Code {
    let Ok((_, mut meaning)) = codes::describe(code) else { return INVALID_VALUE };
    if !FORKED.load(Relaxed)
        && let Some((_, cause)) = Sim::lock().fault.filter(|fault| fault.0 == code)
    {
        meaning = cause;
    } else if code == NOT_SUPPORTED {
        meaning = refusal::latest().unwrap_or(meaning);
    }
    text.set(meaning.as_ptr()).err().unwrap_or(0)
}

pub(super) fn explaining_functions() -> [(&'static str, usize); 2] {
    [
        ("cuGetErrorName", cuGetErrorName as *const () as usize),
        ("cuGetErrorString", cuGetErrorString as *const () as usize),
    ]
}

fn destroy(sim: &mut Sim, context: Handle) -> Result {
    if sim.context(context).is_err() || sim.devices.iter().any(|device| device.primary == context) {
        sim.violate(format!("double free: context {context:#x} was already destroyed, or is a primary context"));
        return Err(INVALID_CONTEXT);
    }
    sim.close_context(context);
    if sim.top() == context { sim.pop().map(drop) } else { Ok(()) }
}

fn synchronize(sim: &mut Sim, context: Handle) -> Result {
    sim.context(context)?;
    sim.forbid_any_capture(context)?;
    let all = sim.all_work(context);
    sim.synchronize(&all)
}

/// Null stands for the current context.
fn or_current(sim: &Sim, context: Handle) -> Handle {
    if context == 0 { sim.top() } else { context }
}

fn create(sim: &mut Sim, context: Ptr<Handle>, device: i32) -> Result {
    let device = sim.device(device)?;
    let handle = new_handle();
    context.set(handle)?;
    sim.open_context(handle, device);
    sim.push(handle);
    Ok(())
}

exports!(
    #[Nothing]
    fn cuDriverGetVersion(_sim: &mut Sim, version: Ptr<i32>) -> Result {
        let (major, minor) = model().cuda;
        version.set((major * 1000 + minor * 10) as i32)
    }

    #[Nothing]
    fn cuInit(sim: &mut Sim, _flags: u32) -> Result {
        if let Some(reason) = bad_setting() {
            return Err(refusal::refuse(reason.into()));
        }
        if !sim.initialised {
            sim.visible = crate::visible::from_environment()?;
            sim.initialised = true;
            pthread_atfork(None, None, Some(in_child));
        }
        Ok(())
    }

    #[Health]
    fn cuDevicePrimaryCtxRetain(sim: &mut Sim, context: Ptr<Handle>, device: i32) -> Result {
        let device = sim.device(device)?;
        let primary = sim.devices[device].primary;
        context.set(primary)?;
        if sim.context(primary).is_err() {
            sim.open_context(primary, device);
        }
        sim.devices[device].retains += 1;
        Ok(())
    }

    #[Init]
    fn cuDevicePrimaryCtxRelease_v2(sim: &mut Sim, device: i32) -> Result {
        let index = sim.device(device)?;
        let device = &mut sim.devices[index];
        device.retains = device.retains.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if device.retains == 0 {
            let primary = device.primary;
            sim.close_context(primary);
        }
        Ok(())
    }

    #[Init]
    fn cuDevicePrimaryCtxReset_v2(sim: &mut Sim, device: i32) -> Result {
        let primary = sim.devices[sim.device(device)?].primary;
        sim.close_context(primary);
        Ok(())
    }

    #[Init]
    fn cuDevicePrimaryCtxSetFlags_v2(sim: &mut Sim, device: i32, flags: u32) -> Result {
        sim.device(device).map(|device| sim.devices[device].primary_flags = flags)
    }

    #[Init]
    fn cuDevicePrimaryCtxGetState(sim: &mut Sim, device: i32, flags: Ptr<u32>, active: Ptr<i32>) -> Result {
        let device = &sim.devices[sim.device(device)?];
        flags.set(device.primary_flags).and(active.set(sim.context(device.primary).is_ok().into()))
    }

    #[Health]
    fn cuCtxCreate_v2(sim: &mut Sim, context: Ptr<Handle>, _flags: u32, device: i32) -> Result {
        create(sim, context, device)
    }

    #[Health]
    fn cuCtxCreate_v4(sim: &mut Sim, context: Ptr<Handle>, parameters: usize, _flags: u32, device: i32) -> Result {
        if parameters == 0 { create(sim, context, device) } else { Err(refusal::unsupported("a context's parameters")) }
    }

    #[Init]
    fn cuCtxDestroy_v2(sim: &mut Sim, context: Handle) -> Result {
        destroy(sim, context)
    }

    // Nothing attaches, so this is a created context's last user.
    #[Init]
    fn cuCtxDetach(sim: &mut Sim, context: Handle) -> Result {
        if context != sim.current()? {
            return Err(INVALID_CONTEXT);
        }
        destroy(sim, context)
    }

    #[Init]
    fn cuCtxGetCurrent(sim: &mut Sim, context: Ptr<Handle>) -> Result {
        context.set(sim.top())
    }

    #[Init]
    fn cuCtxSetCurrent(sim: &mut Sim, context: Handle) -> Result {
        if context != 0 && !sim.contexts.contains_key(&context) {
            return Err(INVALID_CONTEXT);
        }
        _ = sim.pop();
        if context != 0 {
            sim.push(context);
        }
        Ok(())
    }

    #[Init]
    fn cuCtxPushCurrent_v2(sim: &mut Sim, context: Handle) -> Result {
        if !sim.contexts.contains_key(&context) {
            return Err(if context == 0 { INVALID_VALUE } else { INVALID_CONTEXT });
        }
        sim.push(context);
        Ok(())
    }

    #[Init]
    fn cuCtxPopCurrent_v2(sim: &mut Sim, context: Ptr<Handle>) -> Result {
        sim.pop().map(|popped| _ = context.set(popped))
    }

    #[Init]
    fn cuCtxGetId(sim: &mut Sim, context: Handle, id: Ptr<u64>) -> Result {
        id.set(sim.context(or_current(sim, context))?.id)
    }

    #[Init]
    fn cuCtxGetDevice(sim: &mut Sim, device: Ptr<i32>) -> Result {
        device.set(sim.context(sim.top())?.device as i32)
    }

    #[Health]
    fn cuCtxGetStreamPriorityRange(sim: &mut Sim, least: Ptr<i32>, greatest: Ptr<i32>) -> Result {
        sim.current().map(|_| _ = (least.set(0), greatest.set(HIGHEST_PRIORITY)))
    }

    #[Health]
    fn cuCtxSynchronize(sim: &mut Sim) -> Result {
        synchronize(sim, sim.top())
    }

    #[Health]
    fn cuCtxSynchronize_v2(sim: &mut Sim, context: Handle) -> Result {
        synchronize(sim, or_current(sim, context))
    }

    #[Init]
    fn cuCtxGetDevice_v2(sim: &mut Sim, device: Ptr<i32>, context: Handle) -> Result {
        device.set(sim.context(or_current(sim, context))?.device as i32)
    }

    #[Init]
    fn cuCtxGetApiVersion(sim: &mut Sim, context: Handle, version: Ptr<u32>) -> Result {
        sim.context(or_current(sim, context))?;
        version.set(3020)
    }
);
