//! The PyO3 code. It names the SDK's crate `sdk`, and calls the extension's own modules to convert and to wait.

use anyhow::{Context, Result};
use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use uniffi_meta::{EnumMetadata, FnParamMetadata, PassBy, RecordMetadata, Type};

use super::model::{Call, Class, Kind, Model};
use super::text;
use super::types::{self, ident};

pub fn module(model: &Model, values: &str) -> Result<String> {
    let mut items: Vec<_> = model.enums.iter().map(enumeration).collect();
    items.extend(model.records.iter().map(|item| record(item, model.is_passed_in(&item.name))));
    for (name, item) in &model.classes {
        items.push(class(name, item, &model.namespace)?);
    }
    for call in &model.callbacks {
        items.push(callback(call)?);
    }
    for call in &model.functions {
        items.push(function(call, None)?);
    }
    let sdk = ident(&model.namespace);
    let error_class = error_class(model);
    let value_names = model.value_names();
    let classes = model.classes.keys().map(|name| ident(name));
    let functions = model.functions.iter().map(|call| ident(&call.name));
    let file = quote! {
        use std::sync::Arc;

        use #sdk::ffi::*;
        use pyo3::prelude::*;

        use crate::callback::Callback;
        use crate::convert::{self, Bad, FromPy, Given, ToPy};
        use crate::{aio, gil, host, values};

        mod sdk { pub use #sdk::{ffi::*, *}; }

        #(#items)*
        #error_class

        pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            crate::classes::define(module, #values, &[#(#value_names),*])?;
            #(module.add_class::<#classes>()?;)*
            #(module.add_function(wrap_pyfunction!(#functions, module)?)?;)*
            Ok(())
        }
    };
    Ok(prettyplease::unparse(&syn::parse2(file)?))
}

fn error_class(model: &Model) -> Option<TokenStream> {
    let (base, variants) = model.errors.split_first()?;
    let ty = ident(&base.name);
    let base = &base.name;
    let arms = variants.iter().map(|error| {
        let variant = error.variant.as_deref().map(ident);
        let class = &error.name;
        quote!(sdk::#ty::#variant { .. } => #class,)
    });
    Some(quote! {
        pub fn error_class(error: &sdk::#ty) -> &'static str {
            match error { #(#arms)* _ => #base }
        }
    })
}

/// The conversions of a type, given the bodies that read `value` and write `self`.
fn conversions(ty: TokenStream, from_py: impl Into<Option<TokenStream>>, to_py: TokenStream) -> TokenStream {
    let from_py = from_py.into().into_iter();
    quote! {
        #(impl FromPy for #ty {
            fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> { #from_py }
        })*
        impl ToPy for #ty {
            fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> { #to_py }
        }
    }
}

fn enumeration(item: &EnumMetadata) -> TokenStream {
    let name = &item.name;
    let ty = ident(&item.name);
    let variants: Vec<_> = item.variants.iter().map(|variant| ident(&variant.name)).collect();
    let spellings: Vec<_> = item.variants.iter().map(|variant| variant.name.to_snake_case()).collect();
    let from_py = quote!(values::variant(value, #name, [#((#spellings, Self::#variants)),*]));
    let to_py = quote! {
        let spelling = match self { #(Self::#variants => #spellings,)* };
        values::make(py, #name, [spelling.to_py(py)?])
    };
    conversions(quote!(sdk::#ty), from_py, to_py)
}

/// A record that is only ever returned may be `#[non_exhaustive]`, so nothing is generated that would build one.
fn record(item: &RecordMetadata, is_passed_in: bool) -> TokenStream {
    let name = &item.name;
    let ty = ident(&item.name);
    let names = item.fields.iter().map(|field| &field.name);
    let fields: Vec<_> = item.fields.iter().map(|field| ident(&field.name)).collect();
    let from_py = is_passed_in.then(|| quote!(Ok(Self { #(#fields: values::field(value, #name, #names)?),* })));
    conversions(quote!(sdk::#ty), from_py, quote!(values::make(py, #name, [#(self.#fields.to_py(py)?),*])))
}

fn callback(call: &Call) -> Result<TokenStream> {
    let owner = call.owner.as_deref().map(ident);
    let method = ident(&call.rust_name);
    let error = call.throws.as_ref().and_then(Type::name).map(ident);
    let names: Vec<_> = call.inputs.iter().map(|input| ident(&input.name)).collect();
    let types = call.inputs.iter().map(|input| types::rust(&input.ty)).collect::<Result<Vec<_>>>()?;
    Ok(quote! {
        impl sdk::#owner for Callback {
            fn #method(&self, #(#names: #types),*) -> Result<(), sdk::#error> {
                self.call(|py| Ok([#(#names.to_py(py)?),*]))
            }
        }
    })
}

fn class(name: &str, class: &Class, package: &str) -> Result<TokenStream> {
    let ty = ident(name);
    let new = class.calls.iter().find(|call| call.kind == Kind::New);
    // Python shows a constructor's documentation as part of its class's.
    let doc = [class.doc.as_str(), new.map_or("", |call| &call.doc)].join("\n\n");
    let doc = doc.trim();
    let state = class.state.as_deref().map(syn::parse_str::<syn::Type>).transpose()?;
    let (field, initial) = state.map(|ty| (quote!(pub state: #ty), quote!(state: <#ty>::default()))).unzip();
    let calls = class.calls.iter().map(|call| function(call, Some(name))).collect::<Result<Vec<_>>>()?;
    let protocols = protocols(name, class);
    let expected = format!("a {package}.{name}");
    let conversions = conversions(
        quote!(Arc<sdk::#ty>),
        quote!(Ok(value.cast::<#ty>().map_err(|_| Bad::expected(#expected, value))?.get().inner.clone())),
        quote!(Ok(Bound::new(py, #ty::wrap(self))?.into_any())),
    );
    Ok(quote! {
        #[doc = #doc]
        #[pyclass(frozen, weakref, module = #package)]
        pub struct #ty { pub inner: Arc<sdk::#ty>, #field }

        impl #ty {
            pub fn wrap(inner: impl Into<Arc<sdk::#ty>>) -> Self { Self { inner: inner.into(), #initial } }
        }

        #[pymethods]
        impl #ty { #(#calls)* #protocols }

        #conversions
    })
}

fn protocols(name: &str, class: &Class) -> TokenStream {
    let repr = quote! {
        fn __repr__(&self, py: Python<'_>) -> PyResult<String> { gil::hold(py, || Ok(format!("{:?}", self.inner))) }
    };
    let eq = quote!(
        fn __eq__(&self, other: &Self) -> bool {
            self.inner == other.inner
        }
    );
    let hash = quote!(
        fn __hash__(&self) -> u64 {
            convert::hash(&self.inner)
        }
    );
    let closing = quote! {
        fn __enter__(this: Py<Self>) -> Py<Self> { this }
        #[pyo3(signature = (*_exception), text_signature = "($self, *exception)")]
        fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> { self.close(py).map(drop) }
    };
    let pickle = quote!(fn __reduce__(&self, py: Python<'_>) -> PyResult<()> { Err(convert::no_pickle(py, #name)) });
    let all =
        [(class.debug, repr), (class.eq, eq), (class.hash, hash), (class.closes_on_exit, closing), (true, pickle)];
    all.into_iter().filter_map(|(wanted, code)| wanted.then_some(code)).collect()
}

fn function(call: &Call, class: Option<&str>) -> Result<TokenStream> {
    let label = match class {
        Some(class) if call.kind == Kind::New => class.to_owned(),
        Some(class) => format!("{class}.{}", call.name),
        None => call.name.clone(),
    };
    let arguments = call.inputs.iter().map(|input| argument(input, &label)).collect::<Result<Vec<_>>>();
    let (reads, passed): (Vec<_>, Vec<_>) =
        arguments.with_context(|| format!("cannot generate `{label}`"))?.into_iter().unzip();
    let names: Vec<_> = call.inputs.iter().map(|input| ident(&input.name)).collect();
    let defaults = call.inputs.iter().map(|input| input.default.as_ref().map(|_| quote!(= Given::MISSING)));
    let text = text::text_signature(call)?;
    let signature = quote!(#[pyo3(signature = (#(#names #defaults),*), text_signature = #text)]);
    let (attributes, receiver) = match call.kind {
        Kind::Function => (quote!(#[pyfunction] #signature), None),
        Kind::New => (quote!(#[new] #signature), None),
        Kind::Static => (quote!(#[staticmethod] #signature), None),
        Kind::Method => (signature, Some(quote!(&self,))),
        Kind::Property => (quote!(#[getter]), Some(quote!(&self,))),
    };
    let output = if call.kind == Kind::New { quote!(Self) } else { quote!(Bound<'py, PyAny>) };
    let doc = &call.doc;
    let name = ident(&call.name);
    let body = body(call, &passed);
    Ok(quote! {
        #[doc = #doc]
        #attributes
        fn #name<'py>(#receiver py: Python<'py>, #(#names: Given<'_, 'py>),*) -> PyResult<#output> {
            #(#reads)*
            #body
        }
    })
}

/// The statement that reads an argument, and the expression that passes it on.
fn argument(input: &FnParamMetadata, label: &str) -> Result<(TokenStream, TokenStream)> {
    let name = ident(&input.name);
    let place = format!("{label}: `{}`", input.name);
    let mutable = (input.ty == Type::Bytes).then(|| quote!(mut));
    let (ty, passed) = match (&input.ty, &input.pass_by) {
        // SAFETY: a call that writes an array takes no other, which `Call::check` has seen to.
        (Type::Bytes, PassBy::MutRef) => (quote!(host::Writable), quote!(unsafe { #name.bytes_mut() })),
        (Type::Bytes, PassBy::Value) => (quote!(host::Readable), quote!(#name.bytes().to_vec())),
        (Type::Bytes, _) => (quote!(host::Readable), quote!(#name.bytes())),
        (ty, _) if types::holds_callback(ty) => (quote!(Arc<Callback>), quote!(#name.clone())),
        (ty, PassBy::Value) => (types::rust(ty)?, quote!(#name)),
        (ty @ (Type::Object { .. } | Type::String | Type::Sequence { .. }), _) => (types::rust(ty)?, quote!(&*#name)),
        (ty, _) => (types::rust(ty)?, quote!(&#name)),
    };
    let read = match input.default.as_ref().map(types::default).transpose()? {
        Some((default, _)) => quote!(#name.read_or(#place, #default)?),
        None => quote!(#name.read(#place)?),
    };
    Ok((quote!(let #mutable #name: #ty = #read;), passed))
}

/// Calls the SDK and converts its result.
fn body(call: &Call, passed: &[TokenStream]) -> TokenStream {
    let owner = call.owner.as_deref().map(ident);
    let name = ident(&call.rust_name);
    let (prepare, callee) = match (call.kind, &owner) {
        (Kind::Method | Kind::Property, _) if call.is_async => {
            (quote!(let this = self.inner.clone();), quote!(this.#name))
        }
        (Kind::Method | Kind::Property, _) => (quote!(), quote!(self.inner.#name)),
        (_, Some(owner)) => (quote!(), quote!(sdk::#owner::#name)),
        (_, None) => (quote!(), quote!(sdk::#name)),
    };
    let wait = call.is_async.then(|| quote!(.await));
    let mut result = quote!(#callee(#(#passed),*) #wait);
    if call.throws.is_none() {
        result = quote!(Ok(#result));
    }
    let wrap = match &call.output {
        _ if call.kind == Kind::Property => None,
        Some(Type::Sequence { .. }) => Some(quote!(convert::List)),
        Some(Type::Bytes) => Some(quote!(convert::Bytes)),
        Some(_) if call.kind == Kind::Static && owner.is_some() => Some(quote!(Arc::new)),
        _ => None,
    };
    if let Some(wrap) = wrap {
        result = quote!(#result.map(#wrap));
    }
    let enter = format_ident!("{}", if call.releases_gil { "release" } else { "hold" });
    if call.kind == Kind::New {
        return quote!(Ok(Self::wrap(gil::#enter(py, || #result)?)));
    }
    for written in call.inputs.iter().filter(|input| input.pass_by == PassBy::MutRef) {
        let written = ident(&written.name);
        result = quote!(#result.inspect(|_| #written.finish()));
    }
    match call.is_async {
        true => quote!(#prepare aio::coroutine(py, async move { #result })),
        false => quote!(gil::#enter(py, || #result)?.to_py(py)),
    }
}
