"""The names of Vulkan's features, in the order of the structures that hold them."""

CORE = """
    robustBufferAccess fullDrawIndexUint32 imageCubeArray independentBlend geometryShader
    tessellationShader sampleRateShading dualSrcBlend logicOp multiDrawIndirect
    drawIndirectFirstInstance depthClamp depthBiasClamp fillModeNonSolid depthBounds wideLines
    largePoints alphaToOne multiViewport samplerAnisotropy textureCompressionETC2
    textureCompressionASTC_LDR textureCompressionBC occlusionQueryPrecise pipelineStatisticsQuery
    vertexPipelineStoresAndAtomics fragmentStoresAndAtomics shaderTessellationAndGeometryPointSize
    shaderImageGatherExtended shaderStorageImageExtendedFormats shaderStorageImageMultisample
    shaderStorageImageReadWithoutFormat shaderStorageImageWriteWithoutFormat
    shaderUniformBufferArrayDynamicIndexing shaderSampledImageArrayDynamicIndexing
    shaderStorageBufferArrayDynamicIndexing shaderStorageImageArrayDynamicIndexing
    shaderClipDistance shaderCullDistance shaderFloat64 shaderInt64 shaderInt16
    shaderResourceResidency shaderResourceMinLod sparseBinding sparseResidencyBuffer
    sparseResidencyImage2D sparseResidencyImage3D sparseResidency2Samples sparseResidency4Samples
    sparseResidency8Samples sparseResidency16Samples sparseResidencyAliased variableMultisampleRate
    inheritedQueries
    """

# By structure type, and the version or extension without which a device may not be asked for it.
CHAINED = {
    (49, "1.2"): """
        storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16
        storageInputOutput16 multiview multiviewGeometryShader multiviewTessellationShader
        variablePointersStorageBuffer variablePointers protectedMemory samplerYcbcrConversion
        shaderDrawParameters
        """,
    (51, "1.2"): """
        samplerMirrorClampToEdge drawIndirectCount storageBuffer8BitAccess
        uniformAndStorageBuffer8BitAccess storagePushConstant8 shaderBufferInt64Atomics
        shaderSharedInt64Atomics shaderFloat16 shaderInt8 descriptorIndexing
        shaderInputAttachmentArrayDynamicIndexing shaderUniformTexelBufferArrayDynamicIndexing
        shaderStorageTexelBufferArrayDynamicIndexing shaderUniformBufferArrayNonUniformIndexing
        shaderSampledImageArrayNonUniformIndexing shaderStorageBufferArrayNonUniformIndexing
        shaderStorageImageArrayNonUniformIndexing shaderInputAttachmentArrayNonUniformIndexing
        shaderUniformTexelBufferArrayNonUniformIndexing
        shaderStorageTexelBufferArrayNonUniformIndexing
        descriptorBindingUniformBufferUpdateAfterBind descriptorBindingSampledImageUpdateAfterBind
        descriptorBindingStorageImageUpdateAfterBind descriptorBindingStorageBufferUpdateAfterBind
        descriptorBindingUniformTexelBufferUpdateAfterBind
        descriptorBindingStorageTexelBufferUpdateAfterBind descriptorBindingUpdateUnusedWhilePending
        descriptorBindingPartiallyBound descriptorBindingVariableDescriptorCount
        runtimeDescriptorArray samplerFilterMinmax scalarBlockLayout imagelessFramebuffer
        uniformBufferStandardLayout shaderSubgroupExtendedTypes separateDepthStencilLayouts
        hostQueryReset timelineSemaphore bufferDeviceAddress bufferDeviceAddressCaptureReplay
        bufferDeviceAddressMultiDevice vulkanMemoryModel vulkanMemoryModelDeviceScope
        vulkanMemoryModelAvailabilityVisibilityChains shaderOutputViewportIndex shaderOutputLayer
        subgroupBroadcastDynamicId
        """,
    (53, "1.3"): """
        robustImageAccess inlineUniformBlock descriptorBindingInlineUniformBlockUpdateAfterBind
        pipelineCreationCacheControl privateData shaderDemoteToHelperInvocation
        shaderTerminateInvocation subgroupSizeControl computeFullSubgroups synchronization2
        textureCompressionASTC_HDR shaderZeroInitializeWorkgroupMemory dynamicRendering
        shaderIntegerDotProduct maintenance4
        """,
    (1000083000, "VK_KHR_16bit_storage"): """
        storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16
        storageInputOutput16
        """,
    (1000177000, "VK_KHR_8bit_storage"): """
        storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8
        """,
    (1000082000, "VK_KHR_shader_float16_int8"): "shaderFloat16 shaderInt8",
    (1000280000, "VK_KHR_shader_integer_dot_product"): "shaderIntegerDotProduct",
    (1000225002, "VK_EXT_subgroup_size_control"): "subgroupSizeControl computeFullSubgroups",
    (1000260000, "VK_EXT_shader_atomic_float"): """
        shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderBufferFloat64Atomics
        shaderBufferFloat64AtomicAdd shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd
        shaderSharedFloat64Atomics shaderSharedFloat64AtomicAdd shaderImageFloat32Atomics
        shaderImageFloat32AtomicAdd sparseImageFloat32Atomics sparseImageFloat32AtomicAdd
        """,
    (1000273000, "VK_EXT_shader_atomic_float2"): """
        shaderBufferFloat16Atomics shaderBufferFloat16AtomicAdd shaderBufferFloat16AtomicMinMax
        shaderBufferFloat32AtomicMinMax shaderBufferFloat64AtomicMinMax shaderSharedFloat16Atomics
        shaderSharedFloat16AtomicAdd shaderSharedFloat16AtomicMinMax shaderSharedFloat32AtomicMinMax
        shaderSharedFloat64AtomicMinMax shaderImageFloat32AtomicMinMax
        sparseImageFloat32AtomicMinMax
        """,
    (1000141000, "VK_KHR_shader_bfloat16"): """
        shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix
        """,
    (1000567000, "VK_EXT_shader_float8"): "shaderFloat8 shaderFloat8CooperativeMatrix",
    (1000416000, "VK_KHR_shader_subgroup_rotate"): """
        shaderSubgroupRotate shaderSubgroupRotateClustered
        """,
    (1000506000, "VK_KHR_cooperative_matrix"): """
        cooperativeMatrix cooperativeMatrixRobustBufferAccess
        """,
    (1000593000, "VK_NV_cooperative_matrix2"): """
        cooperativeMatrixWorkgroupScope cooperativeMatrixFlexibleDimensions
        cooperativeMatrixReductions cooperativeMatrixConversions
        cooperativeMatrixPerElementOperations cooperativeMatrixTensorAddressing
        cooperativeMatrixBlockLoads
        """,
}

_OPERATIONS = "BASIC VOTE ARITHMETIC BALLOT SHUFFLE SHUFFLE_RELATIVE CLUSTERED QUAD"
SUBGROUP_OPERATIONS = [f"VK_SUBGROUP_FEATURE_{name}_BIT" for name in _OPERATIONS.split()]
