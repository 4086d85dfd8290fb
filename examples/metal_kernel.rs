//! Runs a compute kernel on buffers from the allocator: `cargo run --example metal_kernel`.

#[cfg(not(any(target_os = "macos", metal_stand_in)))]
fn main() {
    println!("This example needs Metal, which needs macOS.");
}

#[cfg(any(target_os = "macos", metal_stand_in))]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    objc2::rc::autoreleasepool(|_| on_metal::run())
}

#[cfg(any(target_os = "macos", metal_stand_in))]
#[allow(unsafe_code)]
mod on_metal {
    use std::error::Error;
    use std::sync::{Arc, Mutex, PoisonError};
    use std::time::Duration;

    use allocconf::device::{Device, Fence, MetalDevice, MetalTimeline};
    use allocconf::{Buffer, Config, HeapAllocator, Request};
    use objc2::rc::Retained;
    use objc2::runtime::ProtocolObject;
    use objc2_foundation::NSString;
    use objc2_metal::{
        MTLCommandBuffer, MTLCommandEncoder, MTLCommandQueue, MTLComputeCommandEncoder,
        MTLComputePipelineState, MTLDevice, MTLLibrary, MTLSize,
    };

    type Result<T> = std::result::Result<T, Box<dyn Error>>;
    type Pipeline = ProtocolObject<dyn MTLComputePipelineState>;

    /// A power of two, so that whole threadgroups cover it exactly.
    const COUNT: usize = 1 << 16;
    const BYTES: u64 = (COUNT * size_of::<f32>()) as u64;

    const SOURCE: &str = "
        kernel void add(device const float *left [[buffer(0)]],
                        device const float *right [[buffer(1)]],
                        device float *sum [[buffer(2)]],
                        uint i [[thread_position_in_grid]]) {
            sum[i] = left[i] + right[i];
        }";

    /// A command queue, and the command buffer that is being filled for it.
    struct Stream {
        queue: Retained<ProtocolObject<dyn MTLCommandQueue>>,
        timeline: MetalTimeline,
        open: Option<Retained<ProtocolObject<dyn MTLCommandBuffer>>>,
    }

    // SAFETY: Metal lets any thread use a command buffer, one at a time.
    unsafe impl Send for Stream {}

    pub(crate) fn run() -> Result<()> {
        let device = Arc::new(MetalDevice::system()?);
        // Hazard tracking is on by default, so Metal runs the second kernel after the first.
        let allocator = HeapAllocator::new(&Config::default(), device.clone())?;
        let pipeline = compile(&device)?;
        let timeline = MetalTimeline::new(&device)?;
        // Requests name this clone, so that no allocation needs the lock that the callback takes.
        let queue = timeline.queue().clone();
        let stream = Arc::new(Mutex::new(Stream {
            queue: device.raw().newCommandQueue().ok_or("no command queue")?,
            timeline,
            open: None,
        }));
        let under_pressure = Arc::clone(&stream);
        allocator.set_pressure_callback(move |_| commit(&under_pressure));

        let numbers: Vec<u8> = (0..COUNT).flat_map(|i| (i as f32).to_ne_bytes()).collect();
        let x = allocator.pin(&numbers)?;
        let doubled = allocator.allocate(Request::for_queue(BYTES, &queue))?;
        add(&stream, &pipeline, [&x, &x, &doubled])?;
        // This may commit the first kernel, so the second takes a fence of its own afterwards.
        let tripled = allocator.allocate(Request::for_queue(BYTES, &queue).shared())?;
        let fence = add(&stream, &pipeline, [&x, &doubled, &tripled])?;
        // The GPU has not done the work, but the fence guards these ranges until it has.
        drop((x, doubled));
        commit(&stream);

        if !fence.wait(Duration::from_secs(10)) {
            return Err("the GPU did not finish within 10 s".into());
        }
        let mut result = vec![0; numbers.len()];
        tripled.read(0, &mut result)?;
        let expected = (0..COUNT).flat_map(|i| (3.0 * i as f32).to_ne_bytes());
        if !expected.eq(result) {
            return Err("the kernel gave wrong numbers".into());
        }
        println!("{} tripled {COUNT} numbers", device.info().name);
        Ok(())
    }

    fn compile(device: &MetalDevice) -> Result<Retained<Pipeline>> {
        let device = device.raw();
        let source = NSString::from_str(SOURCE);
        let library = device.newLibraryWithSource_options_error(&source, None)?;
        let function = library.newFunctionWithName(&NSString::from_str("add"));
        let function = function.ok_or("the library has no kernel `add`")?;
        Ok(device.newComputePipelineStateWithFunction_error(&function)?)
    }

    /// Commits what has been encoded, if anything has.
    fn commit(stream: &Mutex<Stream>) {
        let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(commands) = stream.open.take() {
            stream.timeline.signal(&commands);
            commands.commit();
        }
    }

    /// Encodes `buffers[2] = buffers[0] + buffers[1]`, and gives the fence that follows it. It
    /// allocates nothing, so no commit comes between taking the fence and ending the encoder.
    fn add(stream: &Mutex<Stream>, pipeline: &Pipeline, buffers: [&Buffer; 3]) -> Result<Fence> {
        let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
        let fence = stream.timeline.next_fence();
        let commands = stream.open.take().or_else(|| stream.queue.commandBuffer());
        let commands = stream.open.insert(commands.ok_or("no command buffer")?);
        let encoder = commands.computeCommandEncoder().ok_or("no encoder")?;
        encoder.setComputePipelineState(pipeline);
        for (index, buffer) in buffers.into_iter().enumerate() {
            buffer.used_until(&fence);
            // SAFETY: the use is recorded, the only queue is the one that the requests named, and
            // each buffer holds the `COUNT` floats that the kernel touches.
            unsafe { encoder.setBuffer_offset_atIndex(buffer.metal_buffer(), 0, index) };
        }
        let row = |width| MTLSize {
            width,
            height: 1,
            depth: 1,
        };
        let width = pipeline.threadExecutionWidth();
        encoder.dispatchThreadgroups_threadsPerThreadgroup(row(COUNT / width), row(width));
        encoder.endEncoding();
        Ok(fence)
    }
}
