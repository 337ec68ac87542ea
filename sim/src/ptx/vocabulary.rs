//! Tells an instruction that does not exist, for which a GPU's driver refuses a whole module, from one that only the
//! simulator lacks.

use super::parse::Statement;
use super::{Refusal, quote};
use std::collections::HashSet;
use std::sync::LazyLock;

/// The instructions of PTX 9.0, up to their first dot.
const NAMES: &str = "\
    abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt \
    brx call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit \
    fence fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max \
    mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt \
    rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore stacksave \
    stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff vabsdiff2 \
    vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 vshl vshr \
    vsub vsub2 vsub4 wgmma wmma xor";

pub(super) fn check(statements: &[Statement]) -> Result<(), Refusal> {
    static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| NAMES.split(' ').collect());
    for statement in statements {
        match statement {
            Statement::Block(inner) => check(inner)?,
            Statement::Instruction(instruction) => {
                let name = instruction.opcode.split('.').next().unwrap_or_default();
                if !KNOWN.contains(name) {
                    return Err(format!("line {}: PTX has no instruction {}", instruction.line, quote(name)));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
