package cushare.internal

import com.sun.jna.Native
import com.sun.jna.Pointer
import com.sun.jna.Structure
import java.nio.ByteBuffer

// Note [Structs]: UniFFI passes bytes and records as C structs. Each struct that JNA makes has native memory of its own
// and a phantom reference, which cost microseconds to make and as much again in the collector's pauses. JNA copies an
// argument into the call, so a thread can reuse a few: as many as one call takes. Their fields are written straight to
// their memory, so the Kotlin fields only give the layout.

/** UniFFI's `RustBuffer`, on its way to Rust. */
@Structure.FieldOrder("capacity", "len", "data")
internal class PassedBuffer :
    Structure(),
    Structure.ByValue {
    @JvmField var capacity = 0L

    @JvmField var len = 0L

    @JvmField var data = 0L
}

/** A `RustBuffer` from Rust. Given this constructor, JNA reads a result where it lies and allocates nothing. */
@Structure.FieldOrder("capacity", "len", "data")
internal class ReceivedBuffer(place: Pointer?) : Structure(place), Structure.ByValue {
    constructor() : this(null)

    @JvmField var capacity = 0L

    @JvmField var len = 0L

    @JvmField var data = 0L

    override fun read() {
        capacity = pointer.getLong(0)
        len = pointer.getLong(8)
        data = pointer.getLong(16)
    }
}

/** UniFFI's `ForeignBytes`. */
@Structure.FieldOrder("len", "data")
internal class BorrowedBytes :
    Structure(),
    Structure.ByValue {
    @JvmField var len = 0

    @JvmField var data = 0L
}

private class Slot<S : Structure>(val struct: S) {
    val fields: ByteBuffer = bytesAt(Pointer.nativeValue(struct.pointer), struct.size())

    init {
        struct.setAutoSynch(false)
    }
}

private class Ring<S : Structure>(private val make: () -> S) {
    private val slots = arrayOfNulls<Slot<S>>(STRUCTS_PER_CALL)
    private var turn = 0

    fun next(): Slot<S> {
        turn = (turn + 1) % slots.size
        return slots[turn] ?: Slot(make()).also { slots[turn] = it }
    }
}

private val borrowedRings = ThreadLocal.withInitial { Ring(::BorrowedBytes) }
private val bufferRings = ThreadLocal.withInitial { Ring(::PassedBuffer) }

internal fun lowerSpan(span: Span): BorrowedBytes {
    val slot = borrowedRings.get().next()
    slot.fields.putInt(0, span.size).putLong(Native.POINTER_SIZE, span.address)
    return slot.struct
}

/** This buffer, with [length] of its bytes in use, as an argument of the thread's next call. */
internal fun ReceivedBuffer.passedOn(length: Long): PassedBuffer {
    val slot = bufferRings.get().next()
    slot.fields.putLong(0, capacity).putLong(8, length).putLong(16, data)
    return slot.struct
}

/** Writes a callback's result, or its error, where Rust wants it. */
internal fun store(place: Pointer, buffer: PassedBuffer) =
    place.write(0, buffer.pointer.getByteArray(0, buffer.size()), 0, buffer.size())

internal fun store(place: Pointer, value: Byte) = place.setByte(0, value)
