//! Command buffers that fail, in the orders in which Metal may report that.

use std::ptr::NonNull;
use std::sync::mpsc::channel;

use allocconf::device::{Fence, QueueOrdering};
use block2::RcBlock;
use objc2::rc::autoreleasepool;
use objc2::runtime::ProtocolObject;
use objc2_metal::{MTLCommandBuffer, MTLCommandQueue, MTLDevice, MTLSharedEvent};

use super::{Model, Rig, stand_in_fail_next};
use crate::metal::MetalGpu;
use crate::rig::TIMEOUT;

type Commands = ProtocolObject<dyn MTLCommandBuffer>;

fn gpu() -> MetalGpu {
    MetalGpu::new(Rig::stand_in(Model::Apple).metal(), QueueOrdering::Tracked)
}

fn commit(gpu: &mut MetalGpu, encode: impl FnOnce(&Commands, Fence)) -> Fence {
    autoreleasepool(|_| {
        let commands = gpu.queue.commandBuffer().unwrap();
        encode(&commands, gpu.timeline.next_fence());
        let fence = gpu.timeline.signal(&commands);
        commands.commit();
        fence
    })
}

#[test]
fn a_later_signal_does_not_pass_off_a_failure_that_is_not_yet_reported() {
    let mut gpu = gpu();
    stand_in_fail_next(&gpu.queue, 100);
    let [failed, later] = [(); 2].map(|()| commit(&mut gpu, |_, _| {}));
    assert!(later.wait(TIMEOUT));
    assert!(failed.has_failed() && !later.has_failed());
}

#[test]
fn a_runtimes_own_handler_sees_the_failure_before_ours_has_run() {
    let mut gpu = gpu();
    let (sender, answers) = channel();
    stand_in_fail_next(&gpu.queue, 1);
    commit(&mut gpu, |commands, fence| {
        let handler = RcBlock::new(move |_: NonNull<Commands>| {
            _ = sender.send(fence.wait(TIMEOUT) && fence.has_failed());
        });
        // SAFETY: the block is valid, and any thread may call it.
        unsafe { commands.addCompletedHandler(RcBlock::as_ptr(&handler)) };
    });
    commit(&mut gpu, |_, _| {});
    assert_eq!(answers.recv_timeout(TIMEOUT), Ok(true));
}

#[test]
fn a_failure_does_not_signal_earlier_work_that_still_runs() {
    let rig = Rig::stand_in(Model::Apple);
    let mut gpu = MetalGpu::new(rig.metal(), QueueOrdering::Tracked);
    autoreleasepool(|_| {
        let gate = rig.metal().raw().newSharedEvent().unwrap();
        let running = commit(&mut gpu, |commands, _| {
            commands.encodeWaitForEvent_value(ProtocolObject::from_ref(&*gate), 1);
        });
        let failed = gpu.timeline.signal(&gpu.queue.commandBuffer().unwrap());
        gpu.timeline.fail(failed.value());
        assert!(!running.is_signaled());
        gate.setSignaledValue(1);
        assert!(failed.wait(TIMEOUT));
        assert!(failed.has_failed() && !running.has_failed());
    });
}
