"""Every TVM name that tekit has, and what it means.

Each TVM module lists the modules of tekit that it draws on, and the names taken from each:
`name` keeps its name, `old=new` is called `new` there, and `*` takes every public name.
"""

_HERE = "tekit.classic."

# A pattern for a module's older name -> the name that is listed below. They apply in order.
SYNONYMS = {
    r"topi": "tvm.topi",
    r"tvm\.topi\.util": "tvm.topi.utils",
    r"tvm\.topi\.nn\.(utils?|pad|dilate|conv2d|dense|pooling|softmax|elemwise|depthwise_conv2d)": "tvm.topi.nn",
    r"tvm\.topi\.(broadcast|math|reduction|tensor|transform|sort)": "tvm.topi",
    r"(tvm\.topi\.(generic|x86|cuda))\.(injective|reduction|conv2d|pooling|softmax|nn)": r"\1",
    r"tvm\.topi\.gpu": "tvm.topi.cuda",
    r"tvm\.topi\.vision\.nms": "tvm.topi.vision",
    r"tvm\.topi\.vision\.ssd\.multibox": "tvm.topi.vision.ssd",
    r"tvm\.testing\.utils": "tvm.testing",
    r"tvm\.target\.intrin": "tvm.target",
    r"tvm\.ir\.op": "tvm.ir",
    r"tvm\.container": "tvm.ir",
    r"tvm\.autotvm\.tuner\.callback": "tvm.autotvm.callback",
    r"tvm\.(ndarray|runtime\.ndarray)": "tvm.nd",
    r"tvm\.(schedule|tensor|te\.tensor)": "tvm.te.schedule",
    r"tvm\.ir_builder": "tvm.tir.ir_builder",
    r"tvm\.(expr|stmt|intrin|tir\.(expr|stmt|op))": "tvm.tir",
    r"tvm\.(module|runtime\.module)": "tvm.runtime",
    r"tvm\.ir\.transform": "tvm.transform",
    r"tvm\.(build_module|driver\.build_module)": "tvm.driver",
    r"tvm\.contrib\.util": "tvm.contrib.utils",
    r"tvm\.(error|_ffi\.base|_ffi)": "tvm.base",
}

_DEVICES = "device context=device gpu cuda=gpu opencl=gpu cl=gpu metal=gpu vulkan=gpu rocm=gpu"
_CALLS = "call_pure_extern=call_pure call_intrin=call_pure"
_CONVOLUTIONS = """conv2d conv2d_nchw conv2d_nhwc conv2d_hwcn depthwise_conv2d_nchw depthwise_conv2d_nhwc
    group_conv2d_nchw group_conv2d_nhwc"""
_SCHEDULED = f"""injective elemwise broadcast reduce softmax concatenate extern dense pool global_pool adaptive_pool
    batch_matmul sort argsort topk nms get_valid_counts multibox_prior multibox_transform_loc multibox_detection
    {_CONVOLUTIONS}"""
_SUPPRESSION = "nms non_max_suppression get_valid_counts"
_ON_THE_GPU = "gpu cuda opencl metal vulkan rocm nvptx tensorcore"
_NOWHERE = """multi_gpu cublas cudnn cudagraph cutlass nccl hipblas matrixcore hexagon rpc libtorch openclml nnapi
    mrvl vitis_ai aprofile_aem_fvp aarch64_sme aarch64_sve arm_dot arm_fp16 x86_amx x86_avx512 x86_vnni"""


def _each(pattern: str, words: str) -> str:
    """An entry for each word: names that differ in TVM often have one meaning here."""
    return " ".join(map(pattern.format, words.split()))


# What `tvm` itself held before version 0.7. A program that uses one of these is a flat program.
FLAT = {
    "tekit.te": "*",
    "tekit.tir": "select=Select decl_buffer call_extern call_packed",
    _HERE + "calls": f"convert call_pure_intrin=call_pure {_CALLS}",
    _HERE + "intrinsics": "register_intrin_rule",
    _HERE + "flat": "compute int8 int32 float32 handle",
    _HERE + "options": "build_config decl_tensor_intrin",
}

MODULES: dict[str, dict[str, str]] = {
    "tvm": {
        "tekit": "TVMError=TekitError __file__",
        "tekit.runtime.nd": "cpu",
        _HERE + "driver": "lower build __version__=VERSION",
        _HERE + "registry": "register_func get_global_func",
        _HERE + "targets": _DEVICES,
    },
    "tvm.base": {"tekit": "TVMError=TekitError InternalError=TekitError"},
    "tvm.driver": {_HERE + "driver": "lower build"},
    "tvm.te": {"tekit.te": "*"},
    "tvm.te.schedule": {
        "tekit.te.schedule": "*",
        "tekit.te": "Tensor TensorSlice Operation PlaceholderOp ComputeOp ScanOp ExternOp",
        _HERE + "passes": "ScheduleOps",
    },
    "tvm.tir": {
        "tekit.tir": "* Expr=PrimExpr UIntImm=IntImm",
        _HERE + "calls": f"Call=CallConstructor {_CALLS}",
        _HERE + "intrinsics": "CallEffectKind",
    },
    "tvm.tir.analysis": {_HERE + "equality": "expr_deep_equal=structural_equal"},
    "tvm.tir.ir_builder": {"tekit.dsl.ir_builder": "create IRBuilder"},
    "tvm.tir.transform": {"tekit.tir": "InjectCopyIntrin=copy_intrinsic"},
    "tvm.make": {"tekit.dsl.constructors": "*", _HERE + "calls": "Call=CallConstructor", _HERE + "flat": "node"},
    "tvm.ir_pass": {
        _HERE + "passes": "Simplify CanonicalSimplify=Simplify StorageFlatten RewriteUnsafeSelect InjectCopyIntrin",
        _HERE + "equality": "Equal=structural_equal",
    },
    "tvm.ir": {
        "tekit.tir": "PrimExpr",
        "tekit.dsl.axes": "Array",
        _HERE + "equality": "structural_equal assert_structural_equal",
        _HERE + "intrinsics": "register_intrin_lowering register_op_attr",
    },
    "tvm.arith": {_HERE + "passes": "Analyzer"},
    "tvm.transform": {_HERE + "options": "PassContext"},
    "tvm.target": {
        _HERE + "targets": "Target=TvmTarget create=TvmTarget current_target=TvmTarget.current cuda",
        _HERE + "intrinsics": "register_intrin_rule",
    },
    "tvm.nd": {
        "tekit.runtime.nd": "NDArray cpu from_dlpack",
        _HERE + "runtime": "array empty",
        _HERE + "targets": _DEVICES + " TVMContext=device",
    },
    "tvm.runtime": {
        "tekit": "num_threads=get_num_threads",
        "tekit.runtime.nd": "NDArray Device cpu",
        "tekit.te": "const",
        _HERE + "calls": "convert",
        _HERE + "runtime": "Module=RuntimeModule load_module load=load_module",
        _HERE + "targets": _DEVICES + " enabled",
    },
    "tvm.testing": {
        _HERE + "targets": "device_enabled=enabled",
        _HERE + "testing": f"""assert_allclose enabled_targets parameter parameters fixture parametrize_targets main
            exclude_targets known_failing_targets requires_package requires_cuda_compute_version requires_x86
            requires_aarch64 requires_llvm=requires_cpu uses_gpu=requires_cpu
            {_each("requires_{}=requires_gpu", _ON_THE_GPU)} {_each("requires_{}=requires_absent", _NOWHERE)}""",
    },
    "tvm.testing.plugin": {_HERE + "pytest_plugin": "target dev tvm_target_marks"},
    "tvm.contrib": {},
    "tvm.contrib.cblas": {_HERE + "libraries": "matmul batch_matmul"},
    "tvm.contrib.cc": {_HERE + "runtime": "create_shared"},
    "tvm.contrib.clang": {_HERE + "imported_llvm": "create_llvm find_clang"},
    "tvm.contrib.nvcc": {
        _HERE + "libraries": """have_tensorcore have_fp16 have_int8 have_bf16 parse_compute_version
            get_target_compute_version"""
    },
    "tvm.contrib.pickle_memoize": {_HERE + "testing": "memoize"},
    "tvm.contrib.utils": {_HERE + "contrib": "tempdir=TempDirectory"},
    "tvm.contrib.tedd": {_HERE + "contrib": "viz_dataflow_graph viz_schedule_tree viz_itervar_relationship_graph"},
    "tvm.auto_scheduler": {
        "tekit.tune": "LocalBuilder RecordToFile=callback.log_to_file",
        _HERE + "auto_scheduler": """register_workload SearchTask ComputeDAG TuningOptions LocalRunner
            LocalRPCMeasureContext SketchPolicy XGBModel=CostModel PreloadMeasuredStates create_task auto_schedule""",
    },
    "tvm.autotvm": {"tekit.tune": "*"},
    "tvm.autotvm.task": {
        "tekit.tune": "Task get_config template ConfigSpace ConfigEntity=Config ApplyHistoryBest",
        _HERE + "autotvm": "create",
    },
    "tvm.autotvm.task.space": {"tekit.tune.space": "*"},
    "tvm.autotvm.tuner": {"tekit.tune.tuner": "Tuner GridSearchTuner RandomTuner XGBTuner GATuner"},
    "tvm.autotvm.measure": {
        "tekit.tune": "measure_option LocalBuilder LocalRunner MeasureInput MeasureResult MeasureErrorNo"
    },
    "tvm.autotvm.callback": {"tekit.tune.callback": "log_to_file progress_bar"},
    "tvm.autotvm.record": {"tekit.tune.record": "load_from_file pick_best encode decode"},
    "tvm.autotvm.tophub": {"tekit.tune.tophub": "load_reference_log"},
    "tvm.topi": {
        "tekit.ops.basic": "* broadcast_add=add broadcast_sub=subtract broadcast_mul=multiply broadcast_div=divide",
        "tekit.ops": "sort",
        _HERE + "topi": """sum prod mean softmax log_softmax matmul argsort topk take strided_slice elemwise_sum
            get_const_tuple""",
    },
    "tvm.topi.tag": {
        _HERE + "topi": "ELEMWISE BROADCAST INJECTIVE COMM_REDUCE COMM_REDUCE_IDX is_broadcast is_injective"
    },
    "tvm.topi.generic": {_HERE + "schedules": _each("schedule_{}=for_current_target", _SCHEDULED)},
    "tvm.topi.x86": {
        _HERE + "schedules": _each("schedule_{}=for_cpu", _SCHEDULED),
        _HERE + "topi": f"{_CONVOLUTIONS} batch_matmul",
    },
    "tvm.topi.cuda": {
        "tekit.ops": "sort",
        _HERE + "schedules": _each("schedule_{}=for_gpu", _SCHEDULED),
        _HERE + "topi": f"{_CONVOLUTIONS} conv2d_nchw=cuda_conv2d_nchw batch_matmul argsort topk",
        _HERE + "vision": _SUPPRESSION,
    },
    "tvm.topi.nn": {
        "tekit.ops.basic": "pad get_pad_tuple dilate relu leaky_relu flatten layer_norm rms_norm",
        _HERE + "topi": f"{_CONVOLUTIONS} dense batch_matmul softmax log_softmax pool pool2d global_pool adaptive_pool",
    },
    "tvm.topi.utils": {
        "tekit.ops.basic": "const_matrix",
        _HERE + "topi": "get_const_int get_const_tuple equal_const_int simplify traverse_inline",
    },
    "tvm.topi.vision": {_HERE + "vision": _SUPPRESSION},
    "tvm.topi.vision.ssd": {
        "tekit.ops": "multibox_prior",
        _HERE + "vision": "multibox_transform_loc multibox_detection",
    },
    "tvm.topi.testing": {
        _HERE + "references": "*",
        _HERE + "schedules": "dispatch " + _each("get_{}_schedule=for_target", "injective elemwise broadcast reduce"),
    },
    "nnpu": {
        _HERE + "driver": "lower",
        _HERE + "nnpu": "Environment=NnpuEnvironment get_env set_device set_dump build",
    },
    "nnpu.utils": {_HERE + "nnpu": "ScheduleProcHelper CopyHtoBuf CopyBufToH"},
}
