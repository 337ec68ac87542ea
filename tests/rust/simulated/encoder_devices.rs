//! One encoder on two devices.

use crate::encoder::{assert_same, folder, plain, texts};
use crate::support::*;
use futures_util::future::try_join_all;
use pollster::block_on;
use std::pin::pin;

/// Its packs are so small that a list soon has to wait.
fn on(devices: &[i32]) -> EncoderOptions {
    EncoderOptions { devices: devices.to_vec(), max_tokens: Some(8), max_packed_rows: Some(64), ..Default::default() }
}

fn open(options: EncoderOptions) -> Result<Encoder> {
    Encoder::with_options(&folder("mean_pooling"), None, options)
}

fn served(encoder: &Encoder) -> Vec<usize> {
    encoder.metrics_by_device().unwrap().iter().map(|metrics| metrics.requests).collect()
}

#[test]
fn a_list_is_spread_over_the_devices_and_answered_in_order() {
    scenario(|_| {
        let texts = texts();
        let expected = open(on(&[]))?.embed_many(&texts, &plain())?;
        // No group of this list has the texts of another in the same places.
        let places: Vec<usize> = (0..1000).map(|place| place % 61).collect();
        let list = || places.iter().map(|&place| &texts[place]);
        for is_async in [false, true] {
            let encoder = open(on(&[0, 1]))?;
            let vectors = if is_async {
                block_on(encoder.embed_many_async(list(), &plain()))?
            } else {
                encoder.embed_many(list(), &plain())?
            };
            assert_eq!((vectors.len(), encoder.metrics()?.requests), (1000, 1000));
            for (vector, &place) in vectors.iter().zip(&places) {
                assert_same(vector, &expected[place]);
            }
            assert!(!served(&encoder).contains(&0), "{:?}", served(&encoder));
        }
        Ok(())
    });
}

#[test]
fn threads_and_tasks_share_both_devices() {
    scenario(|_| {
        let (encoder, texts) = (open(on(&[1, 0]))?, texts());
        let expected = open(on(&[]))?.embed_many(&texts, &plain())?;
        on_threads(8, |thread| {
            let own = &texts[8 * thread..][..8];
            let from_tasks = block_on(try_join_all(own.iter().map(|text| encoder.embed_async(text))))?;
            for (place, text) in own.iter().enumerate() {
                assert_same(&from_tasks[place], &expected[8 * thread + place]);
                assert_same(&encoder.embed(text)?, &expected[8 * thread + place]);
            }
            Ok(assert_eq!(current(), 0))
        });
        assert!(!served(&encoder).contains(&0), "{:?}", served(&encoder));
        Ok(assert_eq!(encoder.metrics()?.requests, 128))
    });
}

#[test]
fn an_encoder_of_two_devices_restores_a_foreign_context() {
    scenario(|_| {
        let foreign = ForeignContext::new();
        inside(foreign.0, || {
            let encoder = open(on(&[0, 1]))?;
            assert_eq!(current(), foreign.0);
            for _ in 0..2 {
                encoder.embed("tea")?;
                assert_eq!(current(), foreign.0);
            }
            assert_eq!(served(&encoder), [1, 1]);
            encoder.finish()?;
            Ok(assert_eq!(current(), foreign.0))
        })
    });
}

#[test]
fn finish_refuses_calls_on_every_device_while_it_serves_a_list() {
    scenario(|_| {
        let before = live_objects();
        let encoder = open(on(&[0, 1]))?;
        let mut call = encoder.begin(Task::Embed, &plain())?;
        texts().iter().cycle().take(100).try_for_each(|text| call.push(text))?;
        until(|| encoder.metrics().unwrap().requests == 64);
        let mut finishing = pin!(encoder.finish_async());
        assert!(is_pending(finishing.as_mut()));
        // Idle devices take turns, so each is asked.
        for _ in 0..4 {
            refused!(encoder.embed("tea"), Closed);
        }
        assert_eq!(call.finish()?.len(), 100);
        block_on(finishing)?;
        assert!(encoder.metrics_by_device()?.iter().all(|metrics| metrics.device_bytes == 0));
        Ok(assert_eq!(live_objects(), before))
    });
}

#[test]
fn close_ends_a_list_and_frees_every_device() {
    scenario(|_| {
        let before = live_objects();
        let encoder = open(on(&[0, 1]))?;
        let mut call = encoder.begin(Task::Embed, &plain())?;
        texts().iter().cycle().take(500).try_for_each(|text| call.push(text))?;
        encoder.close();
        refused!(call.finish(), Closed);
        Ok(assert_eq!(live_objects(), before))
    });
}

#[test]
fn a_bad_choice_of_devices_is_named() {
    scenario(|context| {
        refused!(open(on(&[0, 1, 0])), InvalidArgument, "device 0 twice");
        refused!(open(on(&[0, 2])), NoDevice, "no device 2");
        refused!(open(on(&[-1])), NoDevice, "no device -1");
        let both = Encoder::with_options(&folder("mean_pooling"), Some(context), on(&[0]));
        Ok(refused!(both, InvalidArgument, "`context` or `devices`"))
    });
}

#[test]
fn a_second_device_with_no_room_leaves_nothing_on_the_first() {
    alone(&[("CUSHARE_ENCODER_KERNELS", "portable")], || {
        scenario(|_| {
            let simulator = Simulator::new()?;
            let in_float32 = |devices| EncoderOptions { precision: Some(Precision::Float32), ..on(devices) };
            simulator.set_device_memory(1, 1024)?;
            // What a context keeps after its first encoder is no leak.
            drop(open(in_float32(&[0]))?);
            refused!(open(in_float32(&[1])), OutOfMemory);
            // Uploads' pooled staging and events are left out, since their number depends on how far the stream lags.
            let held = || {
                let objects = live_objects();
                let counts = simulator.counts();
                (objects, counts.streams, counts.modules, counts.graphs, counts.device_allocations, counts.device_bytes)
            };
            let before = held();
            refused!(open(in_float32(&[0, 1])), OutOfMemory, "device 1");
            Ok(assert_eq!(held(), before))
        });
        Ok(())
    });
}
