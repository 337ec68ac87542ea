//! Instructions that concern several threads: barriers, shuffles, votes and fences.

use super::{Class, Done, Op, Operand, Refusal, Type};
use crate::codes;
use crate::ptx::block::{Action, Block, Fault};
use crate::ptx::{Arrival, Flow};
use std::sync::atomic::{Ordering, fence};

fn nothing() -> Action {
    Box::new(|_, _| Ok(()))
}

pub(super) fn barrier(op: &mut Op) -> Done {
    op.has("cta");
    op.has("aligned");
    match (op.one_of(&["warp", "red", "arrive"]), op.has("sync"), op.operands) {
        (None, true, place) => {
            let arrival = arrival(op, place, true)?;
            op.to.flow(Flow::Barrier(arrival, nothing()));
        }
        (Some("arrive"), false, place @ [_, _]) => {
            let arrival = arrival(op, place, false)?;
            op.to.flow(Flow::Barrier(arrival, nothing()));
        }
        (Some("warp"), true, [members]) => {
            let members = op.to.source(members, Type::U32)?;
            op.to.flow(Flow::Warp(members, nothing()));
        }
        (Some("red"), false, [target, place @ .., vote]) => {
            op.kind()?;
            let combine: fn(usize, usize) -> u64 = match op.one_of(&["popc", "and", "or"]) {
                Some("popc") => |ayes, _| ayes as u64,
                Some("and") => |ayes, all| (ayes == all).into(),
                Some(_) => |ayes, _| (ayes > 0).into(),
                None => return op.refuse(),
            };
            let arrival = arrival(op, place, true)?;
            let target = op.to.target(target)?;
            let vote = op.to.source(vote, Type::U32)?;
            let action = move |block: &mut Block, threads: &[usize]| {
                let ayes = threads.iter().filter(|&&thread| block.get(vote, thread) & 1 == 1).count();
                threads.iter().for_each(|&thread| block.set(target, thread, combine(ayes, threads.len())));
                Ok(())
            };
            op.to.flow(Flow::Barrier(arrival, Box::new(action)));
        }
        _ => return op.refuse(),
    }
    Ok(())
}

/// `place` is a barrier's number, and perhaps its count of threads.
fn arrival<'a>(op: &mut Op<'a, '_, '_>, place: &[Operand<'a>], waits: bool) -> Result<Arrival, Refusal> {
    let (barrier, count) = match place {
        [barrier] => (barrier, None),
        [barrier, count] => (barrier, Some(op.to.source(count, Type::U32)?)),
        _ => return op.refuse(),
    };
    Ok(Arrival { barrier: op.to.source(barrier, Type::U32)?, count, waits })
}

pub(super) fn warps(threads: &[usize]) -> impl Iterator<Item = &[usize]> {
    threads.chunk_by(|a, b| a / 32 == b / 32)
}

fn mask<'a>(threads: impl IntoIterator<Item = &'a usize>) -> u64 {
    threads.into_iter().fold(0, |mask, thread| mask | 1 << (thread % 32))
}

pub(super) fn warp(op: &mut Op) -> Done {
    let kind = op.kind()?;
    match (op.name, op.has("sync")) {
        ("redux" | "match", true) => reduce(op, kind),
        ("shfl", true) => shuffle(op),
        ("vote", true) => vote(op),
        ("activemask", false) => {
            let [] = op.sources([])?;
            let (target, _) = op.results()?;
            op.to.act(Box::new(move |block, threads| {
                warps(threads).for_each(|warp| warp.iter().for_each(|&thread| block.set(target, thread, mask(warp))));
                Ok(())
            }));
            Ok(())
        }
        _ => op.refuse(),
    }
}

/// Chooses the lowest lane of each group.
pub(super) fn elect(op: &mut Op) -> Done {
    let [members] = op.sources([Type::U32])?;
    let (true, (leader, Some(is_leader))) = (op.has("sync"), op.results()?) else { return op.refuse() };
    let action = move |block: &mut Block, threads: &[usize]| {
        for warp in warps(threads) {
            let here = mask(warp);
            for &thread in warp {
                let lowest = u64::from((block.get(members, thread) & here).trailing_zeros());
                block.set(leader, thread, lowest);
                block.set(is_leader, thread, (lowest == thread as u64 % 32).into());
            }
        }
        Ok(())
    };
    op.to.flow(Flow::Warp(members, Box::new(action)));
    Ok(())
}

fn vote(op: &mut Op) -> Done {
    let combine: fn(u64, u64) -> u64 = match op.one_of(&["ballot", "all", "any", "uni"]) {
        Some("ballot") => |ayes, _| ayes,
        Some("all") => |ayes, all| (ayes == all).into(),
        Some("any") => |ayes, _| (ayes != 0).into(),
        Some(_) => |ayes, all| (ayes == 0 || ayes == all).into(),
        None => return op.refuse(),
    };
    let [vote, members] = op.sources([Type::U32; 2])?;
    let (target, _) = op.results()?;
    let action = move |block: &mut Block, threads: &[usize]| {
        for warp in warps(threads) {
            let ayes = mask(warp.iter().filter(|&&thread| block.get(vote, thread) & 1 == 1));
            let all = mask(warp);
            for &thread in warp {
                let members = block.get(members, thread);
                block.set(target, thread, combine(ayes & members, all & members));
            }
        }
        Ok(())
    };
    op.to.flow(Flow::Warp(members, Box::new(action)));
    Ok(())
}

fn reduce(op: &mut Op, kind: Type) -> Done {
    let names: &[_] = if op.name == "match" { &["any"] } else { &["add", "min", "max", "and", "or", "xor"] };
    let Some(name) = op.one_of(names).filter(|_| !matches!(kind.class, Class::Float(_))) else { return op.refuse() };
    let combine: fn(i128, i128) -> i128 = match name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "xor" => |a, b| a ^ b,
        _ => |a, b| a | b,
    };
    let matches = name == "any";
    let [value, members] = op.sources([kind; 2])?;
    let (target, _) = op.results()?;
    let action = move |block: &mut Block, threads: &[usize]| {
        for warp in warps(threads) {
            let values: Vec<_> =
                warp.iter().map(|&thread| (thread % 32, kind.integer(block.get(value, thread)))).collect();
            for (&thread, &(_, own)) in warp.iter().zip(&values) {
                let partners = values.iter().filter(|(lane, _)| block.get(members, thread) >> lane & 1 == 1);
                let terms =
                    partners.map(|&(lane, other)| if matches { i128::from(other == own) << lane } else { other });
                block.set(target, thread, terms.reduce(combine).unwrap_or(0) as u64);
            }
        }
        Ok(())
    };
    op.to.flow(Flow::Warp(members, Box::new(action)));
    Ok(())
}

fn shuffle(op: &mut Op) -> Done {
    // Each takes the lane, the operand, and the bits that name the lane's segment of the warp.
    let way = op.one_of(&["up", "down", "bfly", "idx"]);
    let partner: fn(i64, i64, i64) -> i64 = match way {
        Some("up") => |lane, by, _| lane - by,
        Some("down") => |lane, by, _| lane + by,
        Some("bfly") => |lane, by, _| lane ^ by,
        Some(_) => |lane, index, segment| lane & segment | index & !segment,
        None => return op.refuse(),
    };
    let upward = way == Some("up");
    let [value, operand, bounds, members] = op.sources([Type::U32; 4])?;
    let (target, in_range) = op.results()?;
    let action = move |block: &mut Block, threads: &[usize]| {
        let fetch = |&thread: &usize| {
            let lane = thread as i64 % 32;
            let bounds = block.get(bounds, thread) as i64;
            let segment = bounds >> 8 & 31;
            let edge = lane & segment | bounds & 31 & !segment;
            let other = partner(lane, block.get(operand, thread) as i64 & 31, segment);
            let valid = if upward { other >= edge } else { other <= edge };
            let from =
                Some(thread / 32 * 32 + if valid { other } else { lane } as usize).filter(|&from| from < block.size);
            (from.map_or(0, |from| block.get(value, from)), valid)
        };
        let fetched: Vec<_> = threads.iter().map(fetch).collect();
        for (&thread, (value, valid)) in threads.iter().zip(fetched) {
            block.set(target, thread, value);
            if let Some(column) = in_range {
                block.set(column, thread, valid.into());
            }
        }
        Ok(())
    };
    op.to.flow(Flow::Warp(members, Box::new(action)));
    Ok(())
}

/// Fences, `nanosleep` and `trap`, whose modifiers and operands change nothing here.
pub(super) fn signal(op: &mut Op) -> Done {
    op.modifiers.clear();
    let traps = op.name == "trap";
    op.to.act(Box::new(move |_, threads| {
        fence(Ordering::SeqCst);
        if traps && !threads.is_empty() {
            Err(Fault::Fatal(codes::LAUNCH_FAILED, "reaches a trap".into()))
        } else {
            Ok(())
        }
    }));
    Ok(())
}
