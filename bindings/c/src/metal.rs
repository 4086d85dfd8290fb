//! The runtime's Metal objects, and stubs that return an error on other platforms.

pub(crate) use platform::{Timeline, buffer, device, residency_sets, timeline};

#[cfg(any(target_os = "macos", metal_stand_in))]
mod platform {
    use std::ffi::c_void;
    use std::ptr::NonNull;
    use std::sync::Arc;

    use allocconf::Buffer;
    pub(crate) use allocconf::device::MetalTimeline as Timeline;
    use allocconf::device::{Device, MetalDevice};
    use objc2::rc::Retained;
    use objc2::runtime::{AnyObject, Sel};
    use objc2::{Message, msg_send, sel};

    use crate::argument::null;
    use crate::status::{Result, Status};

    /// Retains an argument. Objective-C raises an exception on a method that an object lacks, so
    /// this first asks for `selector`, which is one of `T`'s.
    ///
    /// # Safety
    ///
    /// `object` is null or a live Objective-C object, and is a `T` if it has `selector`.
    unsafe fn retain<T: Message>(
        object: *mut c_void,
        name: &str,
        selector: Sel,
    ) -> Result<Retained<T>> {
        // SAFETY: the caller gives null or a live object.
        let any = unsafe { Retained::<AnyObject>::retain(object.cast()) };
        let any = any.ok_or_else(|| null(name))?;
        // SAFETY: every object has this method, which takes a selector and returns a BOOL.
        let responds: bool = unsafe { msg_send![&*any, respondsToSelector: selector] };
        if !responds {
            let message = format!("`{name}` is an object of another type");
            return Err(Status::InvalidArgument.error(message));
        }
        // SAFETY: the caller promises that an object with that method is a `T`.
        Ok(unsafe { Retained::cast_unchecked(any) })
    }

    /// # Safety
    ///
    /// `object` is null or a live Objective-C object.
    pub(crate) unsafe fn device(object: *mut c_void) -> Result<Arc<dyn Device>> {
        // SAFETY: only an `MTLDevice` has this method.
        let raw = unsafe { retain(object, "mtl_device", sel!(recommendedMaxWorkingSetSize)) }?;
        let device = MetalDevice::new(raw).map_err(|error| Status::DeviceError.error(error))?;
        Ok(Arc::new(device))
    }

    /// # Safety
    ///
    /// As for [`device`].
    pub(crate) unsafe fn timeline(object: *mut c_void) -> Result<Timeline> {
        // SAFETY: only an `MTLSharedEvent` has this method.
        let event = unsafe { retain(object, "mtl_shared_event", sel!(signaledValue)) }?;
        Ok(Timeline::from_event(event))
    }

    /// The device keeps each set for as long as it lives.
    pub(crate) fn residency_sets(device: &dyn Device) -> Vec<*mut c_void> {
        let sets = device.as_metal().map(MetalDevice::residency_sets);
        let sets = sets.iter().flatten();
        sets.map(|set| Retained::as_ptr(set).cast_mut().cast())
            .collect()
    }

    #[inline]
    pub(crate) fn buffer(buffer: &Buffer) -> Option<NonNull<c_void>> {
        // SAFETY: only the address is taken, and the header passes the rules of its use on to C.
        unsafe { buffer.metal_buffer() }.map(|object| NonNull::from(object).cast())
    }
}

#[cfg(not(any(target_os = "macos", metal_stand_in)))]
mod platform {
    use std::ffi::c_void;
    use std::ptr::NonNull;
    use std::sync::Arc;

    use allocconf::Buffer;
    use allocconf::device::{Device, Queue};

    use crate::argument::null;
    use crate::status::{Failure, Result, Status};

    pub(crate) enum Timeline {}

    impl Timeline {
        pub(crate) fn queue(&self) -> &Queue {
            match *self {}
        }

        pub(crate) fn fail(&self, _: u64) {
            match *self {}
        }
    }

    pub(crate) fn residency_sets(_: &dyn Device) -> Vec<*mut c_void> {
        Vec::new()
    }

    fn unsupported(object: *mut c_void, name: &str) -> Failure {
        match object.is_null() {
            true => null(name),
            false => Status::Unsupported.error("Metal needs macOS"),
        }
    }

    pub(crate) unsafe fn device(object: *mut c_void) -> Result<Arc<dyn Device>> {
        Err(unsupported(object, "mtl_device"))
    }

    pub(crate) unsafe fn timeline(object: *mut c_void) -> Result<Timeline> {
        Err(unsupported(object, "mtl_shared_event"))
    }

    pub(crate) fn buffer(_: &Buffer) -> Option<NonNull<c_void>> {
        None
    }
}
