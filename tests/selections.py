"""Which tests `make test-gpu` runs, and which `make test` leaves to `make test-slow`. Each entry begins a test's id."""


def _ids(file, *names):
    return tuple(f"tests/{file}::{name}" for name in names)


_KNOWN = (
    *("simple", "other_ctx_", "green_", "no_ctx --", "graph_updates", "graph_threads", "graph_while", "per_thread"),
    *("flood", "idle_wait", "persistent_", "exit_running", "exec", "py_capture_thread", "py_reduce_overhead"),
)
GPU_CORE = (
    *_ids("test_known_on_gpu.py", *(f"test_exact[{case}" for case in _KNOWN)),
    *_ids("test_known_on_gpu.py", *(f"test_a_lower_bound_with_the_true_reason[{case}" for case in ("env_", "at_exit"))),
    *_ids(
        "engines/cupti/test_tuned_on_gpu.py",
        *(f"test_every_layer_that_multiplies_has_a_row[{name}" for name in ("graph_decode", "flax_gpt")),
    ),
    *_ids("engines/cupti/test_varying_on_gpu.py", "test_hfu_is_that_of_the_program_alone[rows"),
    *_ids("engines/cupti/test_on_gpu.py", "test_two_products_that_wait_for_each_other_share_a_range"),
    *_ids("engines/cupti/test_number_types_on_gpu.py", "test_every_matrix_instruction_is_exact_in_one_start"),
    *_ids("engines/cupti/test_no_counters_on_gpu.py", "test_gpt_train_while_another_program_holds_the_counters"),
    *_ids("blocks/test_blocks_on_gpu.py", "test_blocks_around_a_warm_model", "test_a_block_whose_kernels_wait_ends"),
    *_ids(
        "scenarios/test_totals.py",
        "test_ladder[gpu-",
        "test_gemms[gpu-auto",
        "test_markers_are_supplied_to_a_python_program[gpu-ncu",
        "test_doctor_and_demo_measure_the_bundled_kernel[gpu-auto",
    ),
)

# Files whose tests start many processes, or try many seeds
SLOW = (
    "tests/blocks/test_with_torch.py",
    "tests/cli/test_bad_input.py",
    "tests/cli/test_cache.py",
    "tests/cli/test_install.py",
    "tests/cli/test_run.py",
    "tests/collect/test_additions.py",
    "tests/comparison/test_cli.py",
    "tests/engines/cupti/test_capture.py",
    "tests/engines/cupti/test_estimated_hfu.py",
    "tests/engines/cupti/test_failures.py",
    "tests/engines/cupti/test_idle.py",
    "tests/engines/cupti/test_instructions.py",
    "tests/engines/cupti/test_kills.py",
    "tests/engines/cupti/test_no_counters.py",
    "tests/engines/cupti/test_no_harm.py",
    "tests/engines/cupti/test_node.py",
    "tests/engines/cupti/test_number_types.py",
    "tests/engines/cupti/test_processes.py",
    "tests/engines/cupti/test_pytorch_steps.py",
    "tests/engines/cupti/test_records.py",
    "tests/engines/cupti/test_restarts.py",
    "tests/engines/cupti/test_servers.py",
    "tests/engines/cupti/test_steps.py",
    "tests/engines/cupti/test_survival.py",
    "tests/engines/cupti/test_timeline.py",
    "tests/engines/cupti/test_waits.py",
    "tests/engines/cupti/test_whole_jobs.py",
    "tests/engines/ncu/test_real_ncu.py",
    "tests/engines/ncu/test_schedules.py",
    "tests/engines/ncu/test_sets.py",
    "tests/formats/test_round_trip.py",
    "tests/importers/test_real_ncu.py",
    "tests/inject/native/test_sanitized.py",
    "tests/inject/pytorch/test_analytic.py",
    "tests/inject/pytorch/test_inductor.py",
    "tests/inject/pytorch/test_kinds.py",
    "tests/inject/pytorch/test_sampler.py",
    "tests/inject/pytorch/test_steps.py",
    "tests/inject/pytorch/test_timer.py",
    "tests/inject/pytorch/test_unchanged.py",
    "tests/plan/test_two_engines.py",
    "tests/report/html/test_page.py",
    "tests/scenarios/test_capture.py",
    "tests/scenarios/test_faults.py",
    "tests/scenarios/test_ranges.py",
    "tests/scenarios/test_recovery.py",
    "tests/scenarios/test_survival.py",
    "tests/scenarios/test_totals.py",
    "tests/sweep/test_dry_run.py",
    "tests/sweep/test_local.py",
    "tests/sweep/test_scenarios.py",
    "tests/sweep/test_slurm.py",
    "tests/sweep/test_staleness.py",
)
