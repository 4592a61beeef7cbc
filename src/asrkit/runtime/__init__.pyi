from ._blocks import keep as keep, run_block as run_block
from ._compilation import (
    compiled as compiled,
    cpu_form as cpu_form,
    current_options as current_options,
    fusing_attention as fusing_attention,
    graph_options as graph_options,
    inside_xla as inside_xla,
    is_compiled_call as is_compiled_call,
    using_options as using_options,
    will_be_compiled as will_be_compiled,
    without_grappler as without_grappler,
)
from ._compile_cache import (
    machine_key as machine_key,
    repeat_function_names as repeat_function_names,
    use_compile_cache as use_compile_cache,
)
from ._devices import (
    Runtime as Runtime,
    claim_device as claim_device,
    claim_devices as claim_devices,
    compute_capability as compute_capability,
    has_native_bfloat16 as has_native_bfloat16,
    is_out_of_memory as is_out_of_memory,
    set_tf32 as set_tf32,
    start_runtime as start_runtime,
)
from ._memory import (
    Memory as Memory,
    available_host_bytes as available_host_bytes,
    gigabytes as gigabytes,
    memory_limits as memory_limits,
    process_bytes as process_bytes,
)
from ._merging import in_few_programs as in_few_programs, views as views
from ._nvidia import (
    ASK_DOCTOR as ASK_DOCTOR,
    count_devices as count_devices,
    free_gpu_bytes as free_gpu_bytes,
    hidden_on_purpose as hidden_on_purpose,
    total_gpu_bytes as total_gpu_bytes,
)
from ._placement import audit as audit, can_audit as can_audit
from ._row_sums import sum_of_rows as sum_of_rows
from ._trace_cache import kept_trace as kept_trace
