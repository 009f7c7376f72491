"""Calls the CUDA driver, real or not, as a test tells it to. It needs only ctypes.

    cuda_calls.py STEP...

Each step prints one word. Sizes are in MiB.

    KIND:SIZE     allocates; prints 0, or CUDA's status
    free          frees the newest allocation
    info          prints FREE/TOTAL
    say:FILE      writes its pid there
    await:FILE    waits for that file, calling the driver meanwhile
    reset         resets its context
    by:dlsym, by:proc, by:ptsz     how it finds functions from now on (by:proc at first)
"""

import ctypes
import os
import sys
import time
from ctypes import POINTER, Structure, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

MIB = 1 << 20
FLOAT, PINNED, DEVICE, HOST_NUMA = 0x20, 1, 1, 3
SECOND_VERSIONS = [
    "cuMemAlloc",
    "cuMemAllocPitch",
    "cuMemFree",
    "cuArrayCreate",
    "cuArray3DCreate",
    "cuMemGetInfo",
    "cuDeviceTotalMem",
    "cuDevicePrimaryCtxReset",
]


class Flat(Structure):
    _fields_ = [("width", c_size_t), ("height", c_size_t), ("format", c_int), ("channels", c_uint)]


class Solid(Structure):
    _fields_ = [*Flat._fields_[:2], ("depth", c_size_t), *Flat._fields_[2:], ("flags", c_uint)]


class Driver:
    def __init__(self):
        self.library, self.way, self.undo = ctypes.CDLL("libcuda.so.1"), "proc", []
        assert self.call("cuInit", 0) == 0
        self.open()

    def open(self):
        context = c_void_p()
        assert self.call("cuDevicePrimaryCtxRetain", byref(context), 0) == 0
        assert self.call("cuCtxSetCurrent", context) == 0

    def call(self, name, *arguments):
        if self.way == "dlsym":
            return getattr(self.library, name + "_v2" * (name in SECOND_VERSIONS))(*arguments)
        finder, found = c_void_p(), c_void_p()  # as the runtime does, it asks for the finder first
        flags = c_uint64(2 * (self.way == "ptsz"))
        self.library.cuGetProcAddress_v2(b"cuGetProcAddress", byref(finder), 12000, flags, None)
        form = ctypes.CFUNCTYPE(
            c_int, ctypes.c_char_p, POINTER(c_void_p), c_int, c_uint64, c_void_p
        )
        assert form(finder.value)(name.encode(), byref(found), 12000, flags, None) == 0, name
        return ctypes.CFUNCTYPE(c_int)(found.value)(*arguments)

    def make(self, name, *arguments, undo):
        made = c_uint64()
        status = self.call(name, byref(made), *arguments)
        if status == 0:
            self.undo.append(lambda: undo(made))
        return status

    def plain(self, size, name="cuMemAlloc", *more):
        return self.make(name, c_size_t(size), *more, undo=lambda at: self.call("cuMemFree", at))

    def managed(self, size):
        return self.plain(size, "cuMemAllocManaged", 1)

    def pitched(self, size):
        shape = byref(c_size_t()), c_size_t(65536 - 100), c_size_t(size // 65536), 4
        return self.make("cuMemAllocPitch", *shape, undo=lambda at: self.call("cuMemFree", at))

    def array(self, size):
        shape = byref(Flat(16384, size // 16384 // 16, FLOAT, 4))
        return self.make("cuArrayCreate", shape, undo=lambda a: self.call("cuArrayDestroy", a))

    def solid(self, size):
        shape = byref(Solid(1024, 1024, size // (4 * MIB), FLOAT, 1))
        return self.make("cuArray3DCreate", shape, undo=lambda a: self.call("cuArrayDestroy", a))

    def mipmapped(self, size):
        shape = byref(Solid(16384, size * 3 // 4 // 16384 // 16, 0, FLOAT, 4))
        destroy = "cuMipmappedArrayDestroy"
        return self.make("cuMipmappedArrayCreate", shape, 8, undo=lambda a: self.call(destroy, a))

    def free_async(self, address):
        return self.call("cuMemFreeAsync", address, None) or self.call("cuStreamSynchronize", None)

    def streamed(self, size):
        return self.make("cuMemAllocAsync", c_size_t(size), None, undo=self.free_async)

    def pooled(self, size):
        """From a pool that keeps what is freed."""
        pool, properties = c_void_p(), (c_int * 22)(PINNED, 0, DEVICE, 0)
        assert self.call("cuMemPoolCreate", byref(pool), properties) == 0
        assert self.call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(1 << 62))) == 0
        shape = c_size_t(size), pool, None
        return self.make("cuMemAllocFromPoolAsync", *shape, undo=self.free_async)

    def virtual(self, size, place=DEVICE):
        """Its handle is released as soon as it is mapped, as llama.cpp's are."""
        handle, address, zero, size = c_uint64(), c_uint64(), c_uint64(), c_size_t(size)
        status = self.call("cuMemCreate", byref(handle), size, (c_int * 8)(PINNED, 0, place), zero)
        if status == 0:
            assert self.call("cuMemAddressReserve", byref(address), size, zero, zero, zero) == 0
            assert self.call("cuMemMap", address, size, zero, handle, zero) == 0
            assert self.call("cuMemRelease", handle) == 0
            self.undo.append(lambda: self.call("cuMemUnmap", address, size))
        return status

    def host(self, size):
        return self.virtual(size, HOST_NUMA)

    def info(self):
        free, total, size = c_size_t(), c_size_t(), c_size_t()
        assert self.call("cuMemGetInfo", byref(free), byref(total)) == 0
        assert self.call("cuDeviceTotalMem", byref(size), 0) == 0 and size.value >= total.value
        return f"{free.value // MIB}/{total.value // MIB}"

    def step(self, word, argument):
        if word == "by":
            self.way = argument
        elif word == "say":
            Path(f"{argument}.draft").write_text(str(os.getpid()))
            Path(f"{argument}.draft").rename(argument)
        elif word == "await":
            while not Path(argument).exists():
                self.call("cuStreamSynchronize", None)
                time.sleep(0.005)
        elif word == "reset":
            assert self.call("cuDevicePrimaryCtxReset", 0) == 0
            self.open()
        elif word == "free":
            assert self.undo.pop()() == 0
        else:
            return self.info() if word == "info" else getattr(self, word)(int(argument) * MIB)


driver = Driver()
for each in sys.argv[1:]:
    outcome = driver.step(*each.partition(":")[::2])
    if outcome is not None:
        os.write(1, f"{outcome}\n".encode())
