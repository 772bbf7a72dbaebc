//! Converts arguments. They arrive as `Unknown`, so that a wrong type gives `ERR_PI_ARGUMENT`.

use std::ffi::CStr;

use napi::ValueType;
use napi::bindgen_prelude::{FromNapiValue, JsObjectValue, Object, Unknown, Utf16String};

use pi_retry_control_core::commands::check::{Session, Site};
use pi_retry_control_core::error::{Error, Result};
use pi_retry_control_core::node::env::{Env, Variable};
use pi_retry_control_core::node::path::AbsolutePath;
use pi_retry_control_core::seat::id::SeatId;

/// Reads variables on demand: converting all of `process.env` is slow, and fails on unrelated
/// values.
pub struct JsEnv<'a>(Object<'a>);

impl<'a> JsEnv<'a> {
    pub fn new(env: Unknown<'a>) -> Result<Self> {
        parse_object(env, "env").map(Self)
    }
}

impl Env for JsEnv<'_> {
    fn get(&self, var: Variable) -> Result<Option<String>> {
        get_optional_string(&self.0, var.0, var.get_name())
    }
}

/// Parses the `site` argument of `checkManagedRetryOff`.
pub fn parse_check_site(site: Unknown) -> Result<Site> {
    let site = parse_object(site, "site")?;
    let session = filter_defined(get_property(&site, c"session")?).map(|session| {
        let session = parse_object(session, "site.session")?;
        Ok::<_, Error>(Session::Default {
            dir: parse_string(get_property(&session, c"dir")?, "site.session.dir")?,
            cwd: parse_string(get_property(&session, c"cwd")?, "site.session.cwd")?,
        })
    });
    let cwd = parse_string(get_property(&site, c"cwd")?, "site.cwd")?;
    let mode = get_optional_string(&site, c"mode", "site.mode")?;
    Ok(Site { cwd, mode, session: session.transpose()?, is_trusted: true })
}

pub fn parse_seat_id(seat: &Object) -> Result<SeatId> {
    let uid = filter_defined(get_property(seat, c"lifecycleUid")?);
    let uid = uid.ok_or_else(|| Error::MissingUid { name: "lifecycleUid".into() })?;
    // Read as UTF-16, because a conversion to UTF-8 would replace a lone surrogate.
    let name: Utf16String = convert_value(get_property(seat, c"name")?, "name", "a string")?;
    let name = String::from_utf16(&name).map_err(|_| Error::InvalidSeatName {
        name: "name".into(),
        reason: "has a lone surrogate",
    });
    SeatId::new(name?, convert_value(uid, "lifecycleUid", "a string")?)
}

pub fn parse_absolute_path(value: Unknown, name: &str) -> Result<AbsolutePath> {
    AbsolutePath::parse_named_path(&parse_string(value, name)?, name)
}

fn get_optional_string(object: &Object, key: &CStr, name: &str) -> Result<Option<String>> {
    filter_defined(get_property(object, key)?).map(|value| parse_string(value, name)).transpose()
}

pub fn get_property<'a>(object: &Object<'a>, name: &CStr) -> Result<Unknown<'a>> {
    let unreadable = |_| Error::InvalidArgument {
        name: name.to_string_lossy().as_ref().into(),
        expected: "readable",
    };
    object.get_c_named_property_unchecked(name).map_err(unreadable)
}

fn filter_defined(value: Unknown) -> Option<Unknown> {
    (!matches!(value.get_type(), Ok(ValueType::Undefined))).then_some(value)
}

pub fn parse_object<'a>(value: Unknown<'a>, name: &str) -> Result<Object<'a>> {
    match value.get_type() {
        Ok(ValueType::Object) => convert_value(value, name, "an object"),
        _ => Err(Error::InvalidArgument { name: name.into(), expected: "an object" }),
    }
}

pub fn parse_string(value: Unknown, name: &str) -> Result<String> {
    let text: String = convert_value(value, name, "a string")?;
    if text.contains('\0') {
        Err(Error::InvalidArgument { name: name.into(), expected: "free of NUL bytes" })
    } else {
        Ok(text)
    }
}

pub fn convert_value<T: FromNapiValue>(
    value: Unknown,
    name: &str,
    expected: &'static str,
) -> Result<T> {
    T::from_unknown(value).map_err(|_| Error::InvalidArgument { name: name.into(), expected })
}
