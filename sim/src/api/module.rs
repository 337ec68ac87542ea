//! Modules, and their functions and variables.

use super::device::MAX_SHARED_BYTES;
use super::refusal::{refuse, unsupported};
use super::{exports, pointers::Ptr};
use crate::codes::*;
use crate::machine::{Function, Handle, Module, Sim, memory::Kind, new_handle};
use crate::model::model;
use crate::ptx;

const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;
const DEFAULT_SHARED_BYTES: usize = 48 << 10;
const MAX_DYNAMIC_SHARED_ATTRIBUTE: i32 = 8;
const CARVEOUT_ATTRIBUTE: i32 = 9;
const BINARY_MAGIC: [&[u8]; 2] = [b"\x7fELF", &[0x50, 0xed, 0x55, 0xba]];

/// Where the reason goes when code is refused.
#[derive(Clone, Copy, Default)]
pub(super) struct ErrorLog(Option<(Ptr<u8>, usize)>);

impl ErrorLog {
    pub(super) fn among(count: u32, options: Ptr<u32>, values: Ptr<Ptr<u8>>) -> Self {
        let option = |wanted| {
            let index = (0..count as usize).find(|&index| options.at(index).get() == Ok(wanted))?;
            values.at(index).get().ok()
        };
        Self(option(ERROR_LOG).zip(option(ERROR_LOG_SIZE).map(|size| size.address() as u32 as usize)))
    }

    fn write(self, reason: &str) {
        match self.0 {
            Some((log, room)) => _ = log.set_text(reason, room),
            None => _ = refuse(format!("the simulator cannot load a module: {reason}")),
        }
    }
}

/// Compiles a module whose variables will lie at `base`.
pub(super) fn compile(sim: &mut Sim, text: &[u8], base: u64, log: ErrorLog) -> Result<ptx::Module> {
    let compile = || {
        if BINARY_MAGIC.iter().any(|magic| text.starts_with(magic)) {
            return Err((INVALID_IMAGE, "it is a cubin or a fatbin, and the simulator runs only PTX".into()));
        }
        if !text.windows(8).any(|word| word == b".version") {
            return Err((INVALID_IMAGE, "it is not PTX".into()));
        }
        ptx::check_header(&String::from_utf8_lossy(text), model())?;
        ptx::compile(text, base).map_err(|reason| (INVALID_PTX, reason))
    };
    sim.unlocked(compile).map_err(|(code, reason)| {
        log.write(&reason);
        code
    })
}

pub(super) fn load(sim: &mut Sim, context: Handle, text: &[u8], log: ErrorLog) -> Result<Handle> {
    let data = sim.memory.reserve(ptx::MAX_BYTES);
    let compiled = compile(sim, text, data, log)?;
    sim.stall_for_context(context)?;
    let handle = new_handle();
    let region = sim.allocate(Kind::Module, compiled.data.len().max(1), context, Some(data))?;
    // SAFETY: the allocation is new, and at least this long.
    unsafe { std::ptr::copy_nonoverlapping(compiled.data.as_ptr(), region.storage as *mut u8, compiled.data.len()) };
    let mut module = Module { context, data, functions: Default::default(), variables: compiled.variables };
    for (name, kernel) in compiled.kernels {
        let function = new_handle();
        let max_dynamic_shared = DEFAULT_SHARED_BYTES - kernel.shared_bytes;
        let c_name = format!("{name}\0").into();
        sim.functions.insert(function, Function { module: handle, c_name, kernel, max_dynamic_shared });
        module.functions.insert(name, function);
    }
    sim.modules.insert(handle, module);
    Ok(handle)
}

fn load_here(sim: &mut Sim, module: Ptr<Handle>, text: &[u8], log: ErrorLog) -> Result {
    let context = sim.current()?;
    module.set(0)?;
    module.set(load(sim, context, text, log)?)
}

pub(super) fn unload(sim: &mut Sim, module: Handle) -> Result {
    let Module { context, data, .. } = sim.modules.remove(&module).ok_or_else(|| sim.stale("module", module))?;
    sim.functions.retain(|_, function| function.module != module);
    let region = sim.doom(data, &[Kind::Module])?;
    sim.stall_for_context(context)?;
    sim.memory.remove(&region);
    Ok(())
}

fn find_module(sim: &mut Sim, module: Handle) -> Result<&Module> {
    if !sim.modules.contains_key(&module) {
        return Err(sim.stale("module", module));
    }
    Ok(&sim.modules[&module])
}

pub(super) fn find_function(sim: &mut Sim, function: Handle) -> Result<&mut Function> {
    if !sim.functions.contains_key(&function) {
        return Err(sim.stale("function", function));
    }
    sim.functions.get_mut(&function).ok_or(INVALID_HANDLE)
}

pub(super) fn check_runnable(kernel: &ptx::Kernel) -> Result {
    kernel.refusal.clone().map_or(Ok(()), |reason| Err(refuse(reason)))
}

pub(super) fn read_name(name: Ptr<u8>) -> Result<String> {
    String::from_utf8(name.text()?).or(Err(NOT_FOUND))
}

pub(super) fn get_variable(
    sim: &mut Sim,
    address: Ptr<u64>,
    size: Ptr<usize>,
    module: Handle,
    name: Ptr<u8>,
) -> Result {
    let module = find_module(sim, module)?;
    let name = read_name(name)?;
    let missing = if module.functions.contains_key(&name) { INVALID_VALUE } else { NOT_FOUND };
    let variable = module.variables.get(&name).ok_or(missing)?;
    // Either may be null.
    _ = address.set(variable.address);
    _ = size.set(variable.bytes);
    Ok(())
}

pub(super) fn get_parameter(kernel: &ptx::Kernel, index: usize, offset: Ptr<usize>, size: Ptr<usize>) -> Result {
    let &(start, bytes) = kernel.parameters.get(index).ok_or(INVALID_VALUE)?;
    _ = size.set(bytes);
    offset.set(start)
}

pub(super) fn get_attribute(function: &Function, attribute: i32) -> Result<i32> {
    let (major, minor) = model().capability;
    Ok(match attribute {
        0 => function.kernel.max_threads as i32,
        1 => function.kernel.shared_bytes as i32,
        // Constant memory, local memory, and a cache mode. Clients only report these.
        2 | 3 | 7 => 0,
        // Registers, of which so few never limit a launch.
        4 => 32,
        5 | 6 => (major * 10 + minor) as i32,
        MAX_DYNAMIC_SHARED_ATTRIBUTE => function.max_dynamic_shared as i32,
        CARVEOUT_ATTRIBUTE => -1,
        _ => return Err(unsupported(&format!("function attribute {attribute}"))),
    })
}

pub(super) fn set_attribute(function: &mut Function, attribute: i32, value: i32) -> Result {
    match attribute {
        MAX_DYNAMIC_SHARED_ATTRIBUTE => {
            let fits = |bytes: &usize| bytes + function.kernel.shared_bytes <= MAX_SHARED_BYTES;
            function.max_dynamic_shared = usize::try_from(value).ok().filter(fits).ok_or(INVALID_VALUE)?;
        }
        // It is only a hint.
        CARVEOUT_ATTRIBUTE => {}
        _ => return Err(unsupported(&format!("setting function attribute {attribute}"))),
    }
    Ok(())
}

exports!(
    #[Health]
    fn cuModuleLoad(sim: &mut Sim, module: Ptr<Handle>, path: Ptr<u8>) -> Result {
        let text = std::fs::read(read_name(path)?).or(Err(FILE_NOT_FOUND))?;
        load_here(sim, module, text.strip_suffix(b"\0").unwrap_or(&text), ErrorLog::default())
    }

    #[Health]
    fn cuModuleLoadData(sim: &mut Sim, module: Ptr<Handle>, image: Ptr<u8>) -> Result {
        load_here(sim, module, &image.text()?, ErrorLog::default())
    }

    #[Health]
    fn cuModuleLoadDataEx(
        sim: &mut Sim,
        module: Ptr<Handle>,
        image: Ptr<u8>,
        count: u32,
        options: Ptr<u32>,
        values: Ptr<Ptr<u8>>,
    ) -> Result {
        load_here(sim, module, &image.text()?, ErrorLog::among(count, options, values))
    }

    #[NoCapture]
    fn cuModuleUnload(sim: &mut Sim, module: Handle) -> Result {
        unload(sim, module)
    }

    #[Health]
    fn cuModuleGetFunction(sim: &mut Sim, function: Ptr<Handle>, module: Handle, name: Ptr<u8>) -> Result {
        let found = *find_module(sim, module)?.functions.get(&read_name(name)?).ok_or(NOT_FOUND)?;
        check_runnable(&find_function(sim, found)?.kernel)?;
        function.set(found)
    }

    #[Health]
    fn cuModuleGetFunctionCount(sim: &mut Sim, count: Ptr<u32>, module: Handle) -> Result {
        count.set(find_module(sim, module)?.functions.len() as u32)
    }

    #[Health]
    fn cuModuleEnumerateFunctions(sim: &mut Sim, functions: Ptr<Handle>, room: u32, module: Handle) -> Result {
        for (index, &function) in find_module(sim, module)?.functions.values().take(room as usize).enumerate() {
            functions.at(index).set(function)?;
        }
        Ok(())
    }

    #[Health]
    fn cuModuleGetGlobal_v2(
        sim: &mut Sim,
        address: Ptr<u64>,
        size: Ptr<usize>,
        module: Handle,
        name: Ptr<u8>,
    ) -> Result {
        get_variable(sim, address, size, module, name)
    }

    #[Health]
    fn cuFuncGetName(sim: &mut Sim, name: Ptr<*const u8>, function: Handle) -> Result {
        name.set(find_function(sim, function)?.c_name.as_ptr())
    }

    #[Health]
    fn cuFuncGetParamInfo(
        sim: &mut Sim,
        function: Handle,
        index: usize,
        offset: Ptr<usize>,
        size: Ptr<usize>,
    ) -> Result {
        get_parameter(&find_function(sim, function)?.kernel, index, offset, size)
    }

    #[Health]
    fn cuFuncGetAttribute(sim: &mut Sim, value: Ptr<i32>, attribute: i32, function: Handle) -> Result {
        value.set(get_attribute(find_function(sim, function)?, attribute)?)
    }

    #[Health]
    fn cuFuncSetAttribute(sim: &mut Sim, function: Handle, attribute: i32, value: i32) -> Result {
        set_attribute(find_function(sim, function)?, attribute, value)
    }

    // There is no cache to configure.
    #[Health]
    fn cuFuncSetCacheConfig(sim: &mut Sim, function: Handle, _preference: i32) -> Result {
        find_function(sim, function).map(drop)
    }

    // PyCUDA calls it before each launch. Only `cuLaunch`, which is refused, would read the shape.
    #[Health]
    fn cuFuncSetBlockShape(sim: &mut Sim, function: Handle, _x: i32, _y: i32, _z: i32) -> Result {
        find_function(sim, function).map(drop)
    }
);
