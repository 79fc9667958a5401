//! Compute beside communication, and DLRM.

use serde_json::json;

use super::{bench, run};
use crate::command::run_in;

const SMALL: &str = "--num-compute 2 --mm-dim 16 --num-embs 50 --batch-size 4 --emb-dim 8";

#[test]
fn each_kernel_is_timed_alone_and_beside_a_checked_call() {
    for kernel in ["gemm", "emb_lookup", "add", "sub_num", "copy"] {
        let calls = "--collective all_reduce,all_to_all,incast --ss 4k --num-coll 2";
        let ended =
            bench(&format!("--np 2 --mode comms-compute --kernel {kernel} {SMALL} {calls} --json"));
        assert_eq!(ended.column("wrong"), json!([0, 0, 0]));
        for figures in ended.column("compute").as_array().unwrap() {
            let [alone, transfer, together, hidden] =
                ["alone_us", "transfer_us", "together_us", "hidden_share"]
                    .map(|field| figures[field].as_f64().unwrap());
            let expected = ((alone + transfer - together).min(alone) / transfer).clamp(0.0, 1.0);
            assert!(alone > 0.0 && (hidden - expected).abs() < 1e-9, "{figures}");
            assert_eq!(
                (&figures["kernel"], figures["tflops"].is_f64()),
                (&json!(kernel), kernel == "gemm")
            );
        }
    }
    assert!(bench(&format!("--np 2 {SMALL} --ss 8")).out.contains("transfer hidden"));
    assert!(bench(&format!("--np 2 {SMALL} --ss 8 --format param")).out.contains("CompLatency"));
}

#[test]
fn compute_alone_has_one_row() {
    let ended = bench("--np 2 --mode compute --mm-dim 4 8 16 --num-compute 3 --json");
    assert_eq!(ended.column("collective"), json!(["compute"]));
    let figures = &ended.column("compute")[0];
    let flops = figures["tflops"].as_f64().unwrap() * figures["alone_us"].as_f64().unwrap() * 1e6;
    assert_eq!(flops.round(), f64::from(2 * 4 * 8 * 16 * 3));
}

#[test]
fn dlrm_moves_what_its_model_implies() {
    let model = "--arch-embedding-size 100-100-2 --arch-sparse-feature-size 16 --arch-mlp-bot 13-8-4 \
                 --arch-mlp-top 6-1 --mini-batch-size 10 --num-indices-per-lookup 5";
    let line = format!("rankwise bench --np 2 {model} --json");
    let ended = run(&format!("{line} --num-indices-per-lookup-fixed True")).with(0);
    let phases =
        ["offset_xchg", "idx_xchg", "fwd_a2a", "bwd_top_ar", "bwd_a2a", "bwd_bot_ar", "batch"];
    assert_eq!(ended.column("phase"), json!(phases));
    assert_eq!(ended.column("wrong"), json!([0, 0, 0, 0, 0, 0, 0]));
    // Rank 0 holds two tables, for the 20 samples of both ranks. The top MLP takes 6 products and
    // 4 dense features.
    let bytes = [
        2 * 20 * 8,
        2 * 20 * 5 * 8,
        3 * 10 * 16 * 4,
        (10 * 6 + 6) * 4,
        2 * 20 * 16 * 4,
        (13 * 8 + 8 * 4) * 4,
    ];
    assert_eq!(ended.column("bytes").as_array().unwrap()[..6], bytes.map(|bytes| json!(bytes)));
    assert_eq!(ended.column("iterations")[0]["count"], 5);
    let drawn = run(&line).with(0).column("bytes")[1].as_u64().unwrap();
    assert!((bytes[0] + 1..bytes[1]).contains(&drawn), "{drawn}");
}

#[test]
fn each_group_runs_its_own_dlrm_and_its_calls_can_be_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--np 3 --multi-comms 2 --num-batches 3 --print-comms --json";
    let ended = run_in(&folder, &format!("bench {flags}")).with(0);
    assert!(ended.err.contains("warm-up of 5 batches, so it has 1"), "{}", ended.err);
    assert_eq!(ended.column("wrong"), json!([0, 0, 0, 0, 0, 0, 0]));
    // The lengths of two tables for two samples, and of all three tables for one.
    let groups = &ended.column("by_group")[0];
    assert_eq!([&groups[0]["bytes"], &groups[1]["bytes"]], [2 * 2 * 8, 3 * 8]);
    let schedule = run_in(&folder, "replay dlrm_np3 --list --json").with(0).json();
    assert_eq!(schedule["groups"].as_array().unwrap().len(), 3);
    assert_eq!(schedule["calls"].as_array().unwrap().len(), 2 * 3 * (4 + 3 + 2));
    let even = run_in(&folder, "replay dlrm_np3 --list --rebalance-policy equal --auto-shrink");
    assert!(schedule.to_string().contains("splits") && !even.with(0).out.contains("uneven"));
    let fewer = run_in(&folder, "bench --np 2 --num-batches 3 --print-comms dlrm_np3").with(0);
    assert!(fewer.err.contains("rank2.json and any later files"), "{}", fewer.err);
}

#[test]
fn the_command_lines_of_params_readme_run() {
    let comms = "--master-ip 127.0.0.1 --b 8 --e 1K --n 100 --f 2 --z 1 --collective all_to_all";
    run(&format!("rankwise bench --np 2 {comms}")).with(0);
    let dlrm = "--master-ip 127.0.0.1 --mini-batch-size 32 --num-batches 100 --arch-mlp-bot 1024-256 \
                --arch-sparse-feature-size 64 --arch-embedding-size 10000-10000";
    let ended = run(&format!("rankwise bench --np 3 {dlrm}")).with(0);
    assert!(ended.out.contains("bwd_bot_ar") && ended.err.contains("1 of them hold none"));
    assert_eq!(bench("--np 2 --init-only --json").json()["rows"], json!([]));
}
