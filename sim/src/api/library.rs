//! Libraries, which are modules that belong to no context, and the linker that feeds them.

use super::module::{self, ErrorLog, find_function, read_name};
use super::refusal::unsupported;
use super::{exports, pointers::Ptr};
use crate::codes::*;
use crate::machine::{Function, Handle, Library, LibraryKernel, Sim, new_handle};

const PTX_INPUT: i32 = 1;

fn find_library(sim: &mut Sim, library: Handle) -> Result<&mut Library> {
    if !sim.libraries.contains_key(&library) {
        return Err(sim.stale("library", library));
    }
    sim.libraries.get_mut(&library).ok_or(INVALID_HANDLE)
}

fn find_kernel(sim: &mut Sim, kernel: Handle) -> Result<&LibraryKernel> {
    if !sim.library_kernels.contains_key(&kernel) {
        return Err(sim.stale("kernel", kernel));
    }
    Ok(&sim.library_kernels[&kernel])
}

/// A library is loaded into a context when it is first used there.
fn module_in(sim: &mut Sim, context: Handle, library: Handle) -> Result<Handle> {
    let loaded = find_library(sim, library)?.modules.get(&context).copied();
    if let Some(module) = loaded.filter(|module| sim.modules.contains_key(module)) {
        return Ok(module);
    }
    let text = find_library(sim, library)?.text.clone();
    let module = module::load(sim, context, &text, ErrorLog::default())?;
    find_library(sim, library)?.modules.insert(context, module);
    Ok(module)
}

/// A launch takes a library's kernel in place of a function.
pub(super) fn function_in(sim: &mut Sim, context: Handle, handle: Handle) -> Result<Handle> {
    let Some(LibraryKernel { library, kernel, .. }) = sim.library_kernels.get(&handle).cloned() else {
        return Ok(handle);
    };
    let module = module_in(sim, context, library)?;
    Ok(sim.modules[&module].functions[&kernel.name])
}

/// The kernel as it is in a device's primary context, which must be open.
fn function_on(sim: &mut Sim, device: i32, kernel: Handle) -> Result<&mut Function> {
    let primary = sim.devices[sim.device(device)?].primary;
    let context =
        if sim.context(sim.top()).is_ok_and(|own| own.device == device as usize) { sim.top() } else { primary };
    sim.context(context)?;
    let function = function_in(sim, context, kernel)?;
    find_function(sim, function)
}

fn find_link(sim: &mut Sim, link: Handle) -> Result<&mut Vec<u8>> {
    sim.links.get_mut(&link).ok_or(INVALID_HANDLE)
}

exports!(
    #[Health]
    fn cuLibraryLoadData(
        sim: &mut Sim,
        library: Ptr<Handle>,
        image: Ptr<u8>,
        options: Ptr<u32>,
        values: Ptr<Ptr<u8>>,
        count: u32,
        _library_options: usize,
        _library_values: usize,
        _library_count: u32,
    ) -> Result {
        let text = image.text()?;
        let compiled = module::compile(sim, &text, 0, ErrorLog::among(count, options, values))?;
        let handle = new_handle();
        library.set(handle)?;
        for (name, kernel) in compiled.kernels {
            let c_name = format!("{name}\0").into();
            sim.library_kernels.insert(new_handle(), LibraryKernel { library: handle, c_name, kernel });
        }
        sim.libraries.insert(handle, Library { text: text.into(), modules: Default::default() });
        Ok(())
    }

    #[NoCapture]
    fn cuLibraryUnload(sim: &mut Sim, library: Handle) -> Result {
        let unloaded = sim.libraries.remove(&library).ok_or_else(|| sim.stale("library", library))?;
        sim.library_kernels.retain(|_, kernel| kernel.library != library);
        for module in unloaded.modules.into_values() {
            if sim.modules.contains_key(&module) {
                module::unload(sim, module)?;
            }
        }
        Ok(())
    }

    #[Health]
    fn cuLibraryGetKernel(sim: &mut Sim, kernel: Ptr<Handle>, library: Handle, name: Ptr<u8>) -> Result {
        find_library(sim, library)?;
        let name = read_name(name)?;
        let found = sim.library_kernels.iter().find(|(_, own)| own.library == library && own.kernel.name == name);
        let (&handle, found) = found.ok_or(NOT_FOUND)?;
        module::check_runnable(&found.kernel)?;
        kernel.set(handle)
    }

    #[Health]
    fn cuLibraryGetModule(sim: &mut Sim, module: Ptr<Handle>, library: Handle) -> Result {
        let context = sim.current()?;
        module.set(module_in(sim, context, library)?)
    }

    #[Health]
    fn cuLibraryGetGlobal(
        sim: &mut Sim,
        address: Ptr<u64>,
        size: Ptr<usize>,
        library: Handle,
        name: Ptr<u8>,
    ) -> Result {
        let context = sim.current()?;
        let module = module_in(sim, context, library)?;
        module::get_variable(sim, address, size, module, name)
    }

    #[Health]
    fn cuKernelGetFunction(sim: &mut Sim, function: Ptr<Handle>, kernel: Handle) -> Result {
        find_kernel(sim, kernel)?;
        let context = sim.current()?;
        function.set(function_in(sim, context, kernel)?)
    }

    #[Health]
    fn cuKernelGetLibrary(sim: &mut Sim, library: Ptr<Handle>, kernel: Handle) -> Result {
        library.set(find_kernel(sim, kernel)?.library)
    }

    #[Health]
    fn cuKernelGetName(sim: &mut Sim, name: Ptr<*const u8>, kernel: Handle) -> Result {
        name.set(find_kernel(sim, kernel)?.c_name.as_ptr())
    }

    #[Health]
    fn cuKernelGetParamInfo(
        sim: &mut Sim,
        kernel: Handle,
        index: usize,
        offset: Ptr<usize>,
        size: Ptr<usize>,
    ) -> Result {
        module::get_parameter(&find_kernel(sim, kernel)?.kernel, index, offset, size)
    }

    #[Health]
    fn cuKernelGetAttribute(sim: &mut Sim, value: Ptr<i32>, attribute: i32, kernel: Handle, device: i32) -> Result {
        value.set(module::get_attribute(function_on(sim, device, kernel)?, attribute)?)
    }

    #[Health]
    fn cuKernelSetAttribute(sim: &mut Sim, attribute: i32, value: i32, kernel: Handle, device: i32) -> Result {
        module::set_attribute(function_on(sim, device, kernel)?, attribute, value)
    }

    // A client that links one piece of PTX gets it back as its "cubin", which the simulator can then load.
    #[Health]
    fn cuLinkCreate_v2(sim: &mut Sim, _count: u32, _options: usize, _values: usize, link: Ptr<Handle>) -> Result {
        let handle = new_handle();
        link.set(handle)?;
        sim.links.insert(handle, Vec::new());
        Ok(())
    }

    #[Health]
    fn cuLinkAddData_v2(
        sim: &mut Sim,
        link: Handle,
        kind: i32,
        data: Ptr<u8>,
        size: usize,
        _name: usize,
        _count: u32,
        _options: usize,
        _values: usize,
    ) -> Result {
        let text = find_link(sim, link)?;
        if kind != PTX_INPUT || !text.is_empty() {
            return Err(unsupported("linking anything but a single piece of PTX"));
        }
        *text = data.bytes(size)?;
        text.push(0);
        Ok(())
    }

    #[Health]
    fn cuLinkComplete(sim: &mut Sim, link: Handle, image: Ptr<*const u8>, size: Ptr<usize>) -> Result {
        let text = find_link(sim, link)?;
        _ = size.set(text.len());
        image.set(text.as_ptr())
    }

    #[Health]
    fn cuLinkDestroy(sim: &mut Sim, link: Handle) -> Result {
        sim.links.remove(&link).map(drop).ok_or(INVALID_HANDLE)
    }
);
