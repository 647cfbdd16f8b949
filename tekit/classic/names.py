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
    r"tvm\.topi\.(broadcast|math|reduction|tensor|transform)": "tvm.topi",
    r"(tvm\.topi\.(generic|x86|cuda))\.(injective|reduction|conv2d|pooling|softmax|nn)": r"\1",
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
    batch_matmul argsort nms multibox_prior multibox_transform_loc multibox_detection {_CONVOLUTIONS}"""


def _schedules(meaning: str) -> str:
    """topi has a schedule for each operator, and `ops.schedule` serves them all."""
    return " ".join(f"schedule_{operator}={meaning}" for operator in _SCHEDULED.split())


# What `tvm` itself held before version 0.7. A program that uses one of these is a flat program.
FLAT = {
    "tekit.te": "*",
    "tekit.tir": "select=Select decl_buffer call_extern call_packed",
    _HERE + "calls": f"convert call_pure_intrin=call_pure {_CALLS}",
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
    "tvm.tir": {"tekit.tir": "* Expr=PrimExpr UIntImm=IntImm", _HERE + "calls": f"Call=CallConstructor {_CALLS}"},
    "tvm.tir.ir_builder": {"tekit.dsl.ir_builder": "create IRBuilder"},
    "tvm.tir.transform": {"tekit.tir": "InjectCopyIntrin=copy_intrinsic"},
    "tvm.make": {"tekit.dsl.constructors": "*", _HERE + "calls": "Call=CallConstructor", _HERE + "flat": "node"},
    "tvm.ir_pass": {
        _HERE
        + "passes": "Simplify CanonicalSimplify=Simplify Equal StorageFlatten RewriteUnsafeSelect InjectCopyIntrin"
    },
    "tvm.ir": {"tekit.tir": "PrimExpr", "tekit.dsl.axes": "Array", _HERE + "passes": "structural_equal=Equal"},
    "tvm.arith": {_HERE + "passes": "Analyzer"},
    "tvm.transform": {_HERE + "options": "PassContext"},
    "tvm.target": {_HERE + "targets": "Target=TvmTarget create=TvmTarget current_target=TvmTarget.current cuda"},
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
        _HERE + "testing": """assert_allclose enabled_targets parameter parametrize_targets main
            requires_llvm=requires_cpu uses_gpu=requires_cpu requires_gpu requires_cuda=requires_gpu
            requires_opencl=requires_gpu""",
    },
    "tvm.contrib": {},
    "tvm.contrib.utils": {_HERE + "contrib": "tempdir=TempDirectory"},
    "tvm.contrib.tedd": {_HERE + "contrib": "viz_dataflow_graph viz_schedule_tree viz_itervar_relationship_graph"},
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
        _HERE + "topi": "sum prod mean softmax log_softmax matmul argsort take strided_slice get_const_tuple",
    },
    "tvm.topi.tag": {
        _HERE + "topi": "ELEMWISE BROADCAST INJECTIVE COMM_REDUCE COMM_REDUCE_IDX is_broadcast is_injective"
    },
    "tvm.topi.generic": {_HERE + "topi": _schedules("schedule_for_current_target")},
    "tvm.topi.x86": {_HERE + "topi": f"{_schedules('schedule_for_cpu')} {_CONVOLUTIONS}"},
    "tvm.topi.cuda": {_HERE + "topi": f"{_schedules('schedule_for_gpu')} {_CONVOLUTIONS}"},
    "tvm.topi.nn": {
        "tekit.ops.basic": "pad get_pad_tuple dilate relu leaky_relu flatten layer_norm rms_norm",
        _HERE + "topi": f"{_CONVOLUTIONS} dense batch_matmul softmax log_softmax pool pool2d global_pool",
    },
    "tvm.topi.utils": {
        "tekit.ops.basic": "const_matrix",
        _HERE + "topi": "get_const_int get_const_tuple equal_const_int simplify traverse_inline",
    },
    "tvm.topi.vision": {_HERE + "topi": "nms"},
    "tvm.topi.vision.ssd": {"tekit.ops": "multibox_prior multibox_transform_loc multibox_detection"},
    "tvm.topi.testing": {_HERE + "references": "*"},
    "nnpu": {
        _HERE + "driver": "lower",
        _HERE + "nnpu": "Environment=NnpuEnvironment get_env set_device set_dump build",
    },
    "nnpu.utils": {_HERE + "nnpu": "ScheduleProcHelper CopyHtoBuf CopyBufToH"},
}
