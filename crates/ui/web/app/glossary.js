// A line on each metric, by column name. docs/metrics.md and docs/ranks.md have the full definitions.

import { words } from "app/format.js";

/** @type {Record<string, string>} */
const LABELS = {
  kernel_us: "Compute kernels",
  memcpy_us: "Copies",
  memset_us: "Fills",
  runtime_us: "Runtime calls",
  host_us: "Host operators",
  bytes: "Size",
  algbw_gbps: "Algorithm bandwidth",
  busbw_gbps: "Bus bandwidth",
  sm_efficiency_share: "SM efficiency",
  blocks_per_sm: "Blocks per SM",
  tensor_core_share: "Tensor cores",
  host_wait_us: "Waiting for the host",
  dtype: "Type",
  step_share: "Share of step",
  path_share: "Share of path",
  rank_change_us: "Change on that rank",
  iterations_p99_us: "P99 call",
  iterations_worst_us: "Worst call",
  pt2pt_ping_pong_p50_us: "Ping-pong",
  pt2pt_one_way_gbps: "One-way",
  pt2pt_two_way_gbps: "Two-way",
  quantised_bits: "Bits",
  pair_collective: "With",
  compute_kernel: "Kernel",
  compute_alone_us: "Compute alone",
  compute_transfer_us: "Transfer alone",
  compute_together_us: "Together",
  compute_hidden_share: "Transfer hidden",
  path_us: "On the path",
  path_us_per_step: "On the path, per step",
  lost_share: "Share lost",
  bubble_share: "Bubble",
  chunks: "Parts of the model on a rank",
  late: "Lateness against its peers",
  late_to_calls: "Lateness at calls",
  busy: "Its own work",
  flops: "FLOPs",
  flops_per_step: "FLOPs per step",
  recomputed_flops_per_step: "Recomputed FLOPs per step",
  mfu: "MFU",
  hfu: "HFU",
  tflops: "TFLOP/s",
  gbps: "Bandwidth",
  peak_share: "Of peak",
};

/**
 * A key with a table's name in front overrides the plain one.
 * @type {Record<string, string>}
 */
const DEFINITIONS = {
  step_us:
    "The mean length of a step over steps and ranks. A step extends over the device work that it launched.",
  duration_us: "The step's length, which extends over the device work that it launched.",
  kernel_us:
    "Time in which a compute kernel ran. Each instant of a step goes to the first of its parts that is active.",
  memcpy_us: "Time in which a copy ran and no compute kernel did.",
  memset_us: "Time in which a fill ran and no compute kernel or copy did.",
  communication_us:
    "Time in communication that no computing hid. Waiting for other ranks is part of it.",
  runtime_us:
    "Time in calls to the device's runtime, such as launches and waits, while the device had nothing to do.",
  data_loader_us: "Time in fetching a batch while the device had nothing to do.",
  host_us:
    "Time in operators and annotations on the host that no earlier part of the step accounts for.",
  other_us: "Time in which the trace shows nothing, such as plain Python code.",
  compute_us: "Time in compute kernels or, without a device, in operators that compute.",
  "overlap.communication_us": "All time in communication, hidden or not.",
  overlapped_us: "Communication while the rank was also computing.",
  exposed_us: "Communication with no computing to hide it.",
  "split.compute_us": "Computing with no communication under way.",
  "split.waiting_us":
    "Exposed communication, in the proportion in which the rank's calls waited for other ranks.",
  "split.transfer_us":
    "Exposed communication, in the proportion in which the rank's calls moved data.",
  "split.other_us": "The rest of the step: data loading, copies, launching and plain Python code.",

  useful_us: "Computing, on the device if there is one.",
  useful: "Computing, less what a slow rank needs beyond its peers.",
  lost_us: "The rest of the step. Waiting for a rank is charged to whatever delayed that rank.",
  data_loading: "Fetching a batch.",
  untraced_host_time: "Host code that no event describes, while the host waits for nothing.",
  other_host_work: "Host work that is no part of the model, such as logging.",
  compilation: "Compiling, recompiling and autotuning.",
  garbage_collection: "Python's collector.",
  checkpointing: "Saving the training state.",
  memory_allocation: "The driver allocating or freeing memory.",
  uneven_inputs: "Waiting for ranks whose batches are larger or longer.",
  uneven_routing: "Waiting for experts or embedding shards that are sent more.",
  extra_work: "Work outside the passes that only some peers do, such as validation.",
  slow_rank: "The same rank doing the same work more slowly.",
  changing_straggler: "A different rank being late each time.",
  late_start: "A rank that was already late when the recording began.",
  pipeline_bubble: "Filling and draining the pipeline.",
  uneven_stages: "Waiting for the stages that have more work.",
  redundant_gradient_sync: "Reducing gradients in every accumulation pass.",
  exposed_transfer: "Moving data between ranks, with no computing to hide it.",
  unseen_ranks: "Waiting for ranks that have no trace.",
  launch_overhead: "A device that waits for the host to launch work.",
  kernel_gaps: "Pauses between kernels that are already queued.",
  synchronization: "A device that drains because the host waits for it.",
  exposed_copies: "Copies between host and device, with no computing to hide them.",
  unexplained: "Lost time that has no known cause.",
  predicted_step_us: "The mean step when the recorded run is timed anew with these changes.",
  "shape.late":
    "How much longer than a usual rank of its stage it works in a step, waiting and transfers aside.",
  "shape.late_to_calls":
    "The most by which it begins a call after the first rank, in a mean step. It may have waited for another.",
  "shape.busy":
    "Its step, less its waiting and its exposed transfers. Heavy stages stand out here.",
  "shape.waiting": "Its waiting for other ranks in a step.",
  bubble_share:
    "The share of a step in which a rank would wait if all stages were equal and nothing else were lost.",
  "pipeline.forward": "A pass holds the calls inside it, such as those of tensor parallelism.",
  between_passes:
    "No pass is running: the bubble, waiting for a slower stage, transfers, and work outside the passes.",
  "roofline.bound": "Whether arithmetic or memory would take longer at the device's peaks.",
  "roofline.peak_share": "The rate of what bounds it, over the device's peak.",
  "range.calls": "The events that touch the range.",
  "range.total_us": "Their summed time inside the range, with all that they called.",
  "range.self_us": "That time, less the events directly inside them on the same track.",
  peak_allocated_bytes: "The most requested bytes that were in use at once during the history.",
  "snapshots.allocated_bytes": "The blocks in use at the dump.",
  "snapshots.reserved_bytes": "What the allocator had taken from the device at the dump.",
  growth_bytes_per_step: "By how much the lines that keep memory grow in a step.",
  failed_bytes: "The size of the last allocation that failed.",
  dump_bytes: "The requested bytes in use at the dump.",
  "lines.peak_bytes": "What this line held at the device's peak.",
  "categories.peak_bytes": "What this purpose held at the device's peak.",

  calls: "How many times it ran.",
  rows: "The number of rows in the group.",
  host_total_us: "Time on the host, with all that it called.",
  host_self_us: "Time on the host, less the operators, annotations and runtime calls inside it.",
  device_total_us: "The summed time of the kernels, copies and fills launched inside it.",
  device_self_us: "The device work that it launched itself, not through an operator inside it.",
  "modules.host_self_us": "Forward time on the host, less its child modules'.",
  "modules.device_self_us": "Device work launched in forward, less its child modules'.",
  backward_host_us: "Host time of the backward nodes of its operators and its children's.",
  backward_device_us: "Device work launched by those backward nodes.",
  depth: "The number of modules above it.",
  total_us: "The sum over all calls.",
  mean_us: "The mean over all calls.",
  min_us: "The shortest call.",
  max_us: "The longest call.",
  blocks_per_sm:
    "Blocks in the grid over the device's multiprocessors. Below 1, some of them stay idle.",
  occupancy_share:
    "The profiler's estimate of how full the multiprocessors were, weighted by kernel time.",
  tensor_cores: "Whether the kernel's name shows that it uses tensor cores.",
  registers: "Registers per thread.",
  shared_memory_bytes: "Shared memory per block.",
  bandwidth_gbps: "Size over time.",

  busy_share: "The share of the steps in which any kernel, copy or fill ran.",
  compute_share: "The share of the steps in which a compute kernel ran.",
  communication_share:
    "The share of the steps in which a communication kernel ran, waiting included.",
  sm_efficiency_share:
    "The share of multiprocessors that had a block of a compute kernel. An estimate from the grids.",
  tensor_core_share: "Of compute kernels' time, that of kernels that use tensor cores.",
  "idle.total_us": "The time in the steps in which the device had nothing to do.",
  host_wait_us: "The host had not yet launched the next work.",
  synchronization_us: "The host was behind because it had stopped to wait for the device.",
  between_kernels_us: "Short pauses between queued kernels, and any between the nodes of a graph.",
  "idle.other_us": "Queued work was held up, or the trace lacks the events to tell.",
  call_mean_us: "The mean time that a launch took on the host.",
  delay_p50_us: "The median time from the end of a launch to the start of its work.",
  delay_p95_us:
    "The 95th percentile of the time from the end of a launch to the start of its work.",
  delay_max_us: "The longest time from the end of a launch to the start of its work.",
  queue_mean: "The mean number of launched kernels, copies and fills that had not yet started.",
  queue_max: "The most launched kernels, copies and fills that had not yet started.",
  events: "The number of kernels, copies and fills.",
  busy_us: "The time in which any of them ran.",

  peak_bytes: "The most memory that was allocated at once.",
  peak_reserved_bytes: "The most memory that the allocator held, used or not.",
  capacity_bytes: "All the memory that the device has.",
  peak_time_us: "When the peak was first reached, from the start of the first step.",
  peak_step: "The step in which the peak was first reached.",
  peak_operator: "The outermost operator that reached the peak.",
  blocks: "The number of allocations that were alive.",
  allocations: "The number of allocations inside it.",
  allocated_bytes: "The summed size of the allocations.",
  reserved_bytes: "The memory that the allocator held, used or not.",
  net_bytes: "What was allocated inside it, less what was freed.",
  self_allocations: "The number of allocations that it made itself.",
  self_allocated_bytes: "The summed size of the allocations that it made itself.",
  self_net_bytes: "What it allocated itself, less what it freed itself.",

  "collectives.bytes": "The size of the whole buffer.",
  last_rank: "The rank that began the call last.",
  start_us: "When the first rank began the call, from the start of the first step.",
  start_skew_us: "From the first rank's start to the last's.",
  transfer_us: "The shortest duration among the ranks: what the call takes once all have arrived.",
  waiting_us:
    "Time in a call before its transfer began, which is time spent waiting for other ranks.",
  algbw_gbps: "Size over transfer time. A GB is 10⁹ bytes.",
  busbw_gbps:
    "Algorithm bandwidth, scaled to the traffic on one link so that it can be compared across rank counts.",
  baseline_us: "What the baseline benchmark takes for a call like it.",
  excess_us: "Transfer time beyond what the baseline benchmark takes.",
  cut_off: "Whether the recording holds only part of the step, so that means leave it out.",
  lateness_us: "The most by which the rank began a call of this step after the first rank did.",
  "lateness.transfer_us": "The time in which one of the rank's calls was moving data.",
  blocked_us: "The time in which a call kept the rank from working.",
  own_us: "The step, less the time in which a call kept the rank from working.",
  cost_us_per_step: "How much longer than its peers the rank takes over a step.",
  phase_us_per_step: "How much of that it loses in the named phase.",
  operator_us_per_step: "How much of that it loses in the named operator.",
  late_steps: "The steps in which it loses at least half its cost.",
  offset_us: "What was added to the rank's clock to align it.",
  drift_ppm: "The microseconds by which that offset grows in a second.",
  anchors: "The number of calls that the offset rests on.",
  spread_us: "The narrowest range that holds most of the offsets that those calls suggest.",

  path_us_per_step:
    "Its time on the critical path, as a mean over steps. Only that time sets a step's length.",
  path_us: "Its time on the step's critical path.",
  path_share: "Its share of the critical path.",
  stake_us_per_step: "The time in each step that the finding is about.",
  step_share: "That time over the length of a step.",

  before_us: "Time per step in the first run.",
  after_us: "Time per step in the second run.",
  change_us: "The second run's time less the first's, as a mean over ranks.",
  noise_us: "The largest change that the variation between steps could explain.",
  verdict: "Whether the change is beyond noise, and large enough to matter.",
  clock: "Whether this is time on the host, on a device, or as it passed.",
  "diff.rank": "The rank that has most of the change, if one stands out.",
  rank_change_us: "The change on that rank alone.",

  p50_us: "The median over ranks of each rank's mean time per call.",
  p95_us: "The 95th percentile over ranks of each rank's mean time per call.",
  iterations_p99_us: "The 99th percentile over single iterations.",
  iterations_worst_us: "The slowest single iteration.",
  pt2pt_ping_pong_p50_us: "A whole round trip, as a median over ranks.",
  pt2pt_one_way_gbps: "Bandwidth with many messages in flight in one direction.",
  pt2pt_two_way_gbps: "Bandwidth with many messages in flight in both directions.",
  wrong: "The number of elements that differed from the exact result.",
};

/** @param {string} column */
export function label(column) {
  return LABELS[column] ?? words(column);
}

/**
 * @param {string} column
 * @param {string} [table]
 * @returns {string | undefined}
 */
export function definition(column, table) {
  return DEFINITIONS[`${table}.${column}`] ?? DEFINITIONS[column];
}
