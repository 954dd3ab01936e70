"""Vulkan: prebuilt SPIR-V, run through the `vulkan` package.

A submission costs more than a small kernel, so launches are recorded and submitted in batches.
Calls made for each launch go to `vk.lib`, because the package's wrappers are several times slower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import vulkan as vk

from ._device import Device, ceil_div
from ._vulkan_setup import Context

BINDINGS, SIZES_BYTES = 8, 32  # The most that any kernel takes.
BATCH, BATCHES = 8, 64  # Commands in a submission, and submissions before a wait.
MAX_SETS = 1024
STAGING_BYTES = 16 << 20
MAX_IDLE_BUFFERS, MAX_IDLE_BYTES = 256, 1 << 30

COMPUTE, STORAGE = vk.VK_PIPELINE_BIND_POINT_COMPUTE, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
SHADER = vk.VK_SHADER_STAGE_COMPUTE_BIT
OUR_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
AFTER_WRITES = vk.ffi.new(
    "VkMemoryBarrier*",
    vk.VkMemoryBarrier(
        srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
        dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
    ),
)
BEGIN = vk.ffi.new(
    "VkCommandBufferBeginInfo*",
    vk.VkCommandBufferBeginInfo(flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT),
)
NULL = vk.ffi.NULL


class _Buffer:
    """Goes back among the idle buffers when dropped. Commands run in order, so reuse is safe."""

    def __init__(self, idle: list[Any], handles: tuple[Any, Any]) -> None:
        self._idle, self._handles, self.handle = idle, handles, handles[0]

    def __del__(self) -> None:
        self._idle.append(self._handles)


class Gpu(Device):
    """The backend's best device."""

    index_format = "I"

    def __init__(self, backend: Any) -> None:
        super().__init__(backend.name)
        self._backend = backend
        self._context = context = Context(backend.devices[0])
        self._device = device = context.device
        self.max_blocks = context.limits.maxComputeWorkGroupCount[0]
        self.max_bytes = min(context.limits.maxStorageBufferRange, 2**31) // 4 * 4
        self._idle: dict[int, list[Any]] = defaultdict(list)

        bindings = [
            vk.VkDescriptorSetLayoutBinding(binding, STORAGE, 1, SHADER)
            for binding in range(BINDINGS)
        ]
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        self._set_layout = vk.vkCreateDescriptorSetLayout(device, info, None)
        sizes = vk.VkPushConstantRange(SHADER, 0, SIZES_BYTES)
        info = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[self._set_layout], pPushConstantRanges=[sizes]
        )
        self._layout = vk.vkCreatePipelineLayout(device, info, None)
        descriptors = vk.VkDescriptorPoolSize(STORAGE, BINDINGS * MAX_SETS)
        info = vk.VkDescriptorPoolCreateInfo(maxSets=MAX_SETS, pPoolSizes=[descriptors])
        self._set_pool = vk.vkCreateDescriptorPool(device, info, None)
        self._sets: dict[tuple[Any, ...], Any] = {}

        info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=context.family)
        self._command_pool = vk.vkCreateCommandPool(device, info, None)
        info = vk.VkCommandBufferAllocateInfo(
            commandPool=self._command_pool, commandBufferCount=BATCHES
        )
        self._batches = vk.vkAllocateCommandBuffers(device, info)
        self._submission = vk.ffi.new("VkSubmitInfo*", vk.VkSubmitInfo(commandBufferCount=1))
        self._submitted = self._recorded = 0

        mapped = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        cached = mapped | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
        self._staging, memory = context.create_buffer(STAGING_BYTES, cached, mapped)
        self._staged = memoryview(vk.vkMapMemory(device, memory, 0, STAGING_BYTES, 0))

        self._pipeline = cache(self._create_pipeline)
        for tier in reversed(context.tiers):
            with suppress(OSError, vk.VkError):  # The build left it out, or the driver refuses it.
                self._pipeline(tier)
                self.tiers.insert(0, tier)

    def _create_pipeline(self, kernel: str) -> Any:
        code = Path(self._backend.path(f"{__package__}/vulkan/{kernel}.spv")).read_bytes()
        info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        module = vk.vkCreateShaderModule(self._device, info, None)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=SHADER, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)
        return vk.vkCreateComputePipelines(self._device, NULL, 1, [info], None)[0]

    def _allocate(self, size: int) -> _Buffer:
        step = 1 << max(size.bit_length() - 4, 8)  # Few distinct sizes, so that buffers are reused.
        size = min(step * ceil_div(size, step), self.max_bytes)
        idle = self._idle[size]
        if idle:
            return _Buffer(idle, idle.pop())
        sizes = [size for size, buffers in self._idle.items() for _ in buffers]
        if len(sizes) > MAX_IDLE_BUFFERS or sum(sizes) > MAX_IDLE_BYTES:
            self._free_idle()
        local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        with suppress(MemoryError):
            return _Buffer(idle, self._context.create_buffer(size, local, 0))
        self._free_idle()
        return _Buffer(idle, self._context.create_buffer(size, local, 0))

    def _free_idle(self) -> None:
        self._forget_sets()
        for idle in self._idle.values():
            while idle:
                self._context.destroy_buffer(*idle.pop())

    def _upload(self, buffer: _Buffer, data: memoryview) -> None:
        for start in range(0, len(data), STAGING_BYTES):
            piece = data[start : start + STAGING_BYTES]
            self._staged[: len(piece)] = piece
            self._copy(self._staging, buffer.handle, vk.VkBufferCopy(0, start, len(piece)))

    def _download(self, buffer: _Buffer, data: memoryview) -> None:
        for start in range(0, len(data), STAGING_BYTES):
            piece = data[start : start + STAGING_BYTES]
            self._copy(buffer.handle, self._staging, vk.VkBufferCopy(start, 0, len(piece)))
            piece[:] = self._staged[: len(piece)]

    def _copy(self, source: Any, target: Any, region: Any) -> None:
        commands = self._next_command()
        vk.vkCmdCopyBuffer(commands, source, target, 1, [region])
        _barrier(commands, vk.VK_PIPELINE_STAGE_HOST_BIT)
        self._wait()

    def _dispatch(self, kernel: str, blocks: int, buffers: Sequence[Any], sizes: bytes) -> None:
        handles = tuple([buffer.handle for buffer in buffers])
        pipeline, sets = (
            self._pipeline(kernel),
            self._sets.get(handles) or self._create_set(handles),
        )
        commands = self._next_command()
        vk.lib.vkCmdBindPipeline(commands, COMPUTE, pipeline)
        vk.lib.vkCmdBindDescriptorSets(commands, COMPUTE, self._layout, 0, 1, sets, 0, NULL)
        vk.lib.vkCmdPushConstants(commands, self._layout, SHADER, 0, len(sizes), sizes)
        vk.lib.vkCmdDispatch(commands, blocks, 1, 1)
        if self._recorded >= BATCH:
            self._submit()

    def _create_set(self, handles: tuple[Any, ...]) -> Any:
        if len(self._sets) == MAX_SETS:
            self._forget_sets()
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._set_pool, pSetLayouts=[self._set_layout]
        )
        sets = self._sets[handles] = vk.vkAllocateDescriptorSets(self._device, info)
        ranges = [vk.VkDescriptorBufferInfo(handle, 0, 2**64 - 1) for handle in handles]  # Whole.
        write = vk.VkWriteDescriptorSet(
            dstSet=sets[0], descriptorCount=len(ranges), descriptorType=STORAGE, pBufferInfo=ranges
        )
        vk.vkUpdateDescriptorSets(self._device, 1, [write], 0, None)
        return sets

    def _forget_sets(self) -> None:
        self._wait()
        vk.vkResetDescriptorPool(self._device, self._set_pool, 0)
        self._sets.clear()

    def _next_command(self) -> Any:
        """Return the open batch, ready for a command that must follow all earlier ones."""
        if self._submitted == BATCHES:
            self._wait()
        commands = self._batches[self._submitted]
        if not self._recorded:
            _check(vk.lib.vkBeginCommandBuffer(commands, BEGIN))
        self._recorded += 1
        _barrier(commands, OUR_STAGES)
        return commands

    def _submit(self) -> None:
        batch = self._submission.pCommandBuffers = self._batches + self._submitted
        self._submitted, self._recorded = self._submitted + 1, 0
        _check(vk.lib.vkEndCommandBuffer(batch[0]))
        _check(vk.lib.vkQueueSubmit(self._context.queue, 1, self._submission, NULL))

    def _wait(self) -> None:
        if self._recorded:
            self._submit()
        _check(vk.lib.vkQueueWaitIdle(self._context.queue))
        _check(vk.lib.vkResetCommandPool(self._device, self._command_pool, 0))
        self._submitted = 0


def _barrier(commands: Any, stages: int) -> None:
    vk.lib.vkCmdPipelineBarrier(commands, OUR_STAGES, stages, 0, 1, AFTER_WRITES, 0, NULL, 0, NULL)


def _check(result: int) -> None:
    if result != vk.VK_SUCCESS:
        raise RuntimeError(f"a Vulkan call failed with {result}")
