//! `rankwise replay` on PyTorch's execution traces.

use std::{env, fs};

use rankwise_testing::needs;
use serde_json::{Value, json};

use super::run;

fn sample(name: &str) -> String {
    let corpus = env::var("RANKWISE_CORPUS").expect("RANKWISE_CORPUS is not set");
    format!("{corpus}/formats/execution-traces/{name}")
}

fn listed(arguments: &str) -> Value {
    run(&format!("rankwise replay {arguments} --list --json")).with(0).json()
}

fn field(schedule: &Value, name: &str) -> Vec<Value> {
    schedule["calls"].as_array().unwrap().iter().map(|call| call[name].clone()).collect()
}

#[needs(corpus)]
#[test]
fn resnet_has_the_calls_that_it_recorded() {
    let schedule = listed(&sample("resnet_2gpu_et.json.gz"));
    let calls = schedule["calls"].as_array().unwrap();
    let reduced: Vec<_> = calls.iter().filter(|call| call["collective"] == "all_reduce").collect();
    assert_eq!((&schedule["ranks"], calls.len(), reduced.len()), (&json!(2), 21, 15));
    let floats: u64 = reduced.iter().map(|call| call["elements"].as_u64().unwrap()).sum();
    assert_eq!(floats, 3 * 25_557_032);
    assert_eq!(field(&schedule, "dtype")[..2], ["float32", "int64"]);
}

#[needs(corpus)]
#[test]
fn dlrm_replays_with_each_ranks_splits_and_the_times_of_its_profile() {
    let (traces, times) = (sample("dlrm_pytorch_et.tar.gz"), sample("dlrm_kineto.tar.gz"));
    let schedule = listed(&traces);
    assert_eq!((&schedule["ranks"], field(&schedule, "group").len()), (&json!(8), 8));
    assert_eq!(field(&schedule, "splits")[3][3], json!([96, 224, 288, 1664, 592, 96, 192, 240]));
    let ended =
        run(&format!("rankwise replay {traces} --times {times} --gaps --passes 1 --json")).with(0);
    assert!(ended.column("wrong").as_array().unwrap().iter().all(|wrong| wrong == 0));
    assert!(ended.json()["step"]["recorded_us"].as_f64().unwrap() > 0.0);
}

/// A trace of NCCL's calls. Each has a name, a group's name and layout, a rank and its elements.
fn trace(calls: &[(&str, &str, [usize; 3], usize, u64)]) -> String {
    let node = |(index, &(name, group, [first, stride, size], rank, elements)): (
        usize,
        &(&str, &str, [usize; 3], usize, u64),
    )| {
        let tensor = json!([[1, 1, 0, elements, 2, "cuda:0"]]);
        let values =
            json!([tensor, [index, false], [group, ""], rank, name, [], [], first, stride, size]);
        json!({
            "id": index + 2, "name": "record_param_comms", "ctrl_deps": 1,
            "inputs": {"values": values, "types": ["GenericList[Tensor(c10::BFloat16)]"]},
            "outputs": {"values": [tensor]},
        })
    };
    let nodes: Vec<_> = calls.iter().enumerate().map(node).collect();
    json!({"schema": "1.1.1-chakra.0.0.4", "nodes": nodes}).to_string()
}

#[test]
fn calls_made_while_another_of_gloos_is_in_flight_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..2 {
        // Each call is recorded as lying within the one before it. The last is the one before it
        // again, as when a dispatch mode hands it on.
        let reduce = |tensor| ("allreduce_", "timeout", tensor);
        let calls = [("send", "dst", 1), ("recv_", "src", 1), reduce(1), reduce(2), reduce(2)];
        let node = |(id, (name, number, tensor)): (u64, (&str, &str, u64))| {
            let schema = format!("c10d::{name}(Tensor[] tensors, int {number}) -> Work");
            json!({"id": id, "name": format!("c10d::{name}"), "ctrl_deps": id - 1, "op_schema": schema,
                   "inputs": {"values": [[[tensor, 2, 0, 23, 4, "cpu"]], 1 - rank],
                              "types": ["GenericList[Tensor(float)]", "Int"]}})
        };
        let nodes: Vec<_> = (1..).zip(calls).map(node).collect();
        let trace = json!({"schema": "1.1.1-chakra.0.0.4", "nodes": nodes});
        fs::write(folder.path().join(format!("rank{rank}.json")), trace.to_string()).unwrap();
    }
    let schedule = listed(&folder.path().display().to_string());
    assert_eq!(field(&schedule, "collective"), ["send", "send", "all_reduce", "all_reduce"]);
}

#[test]
fn groups_roots_and_crossing_messages_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = |rank: usize| folder.path().join(format!("process{}.json", 90 - rank));
    for rank in 0..4 {
        let (name, pair, member) = (["1", "2"][rank % 2], [rank % 2, 2, 2], rank / 2);
        let calls = [
            ("allreduce", "0", [0, 1, 4], rank, 100),
            ("broadcast", name, pair, 1, 7),
            ("send", name, pair, 1 - member, 10 + rank as u64),
            ("recv", name, pair, 1 - member, 10 + (rank as u64 + 2) % 4),
        ];
        fs::write(path(rank), trace(&calls)).unwrap();
    }
    let all = folder.path().display().to_string();
    let schedule = listed(&all);
    let describe = |call: &Value| {
        let members = &schedule["groups"][call["group"].as_u64().unwrap() as usize];
        let root = &members[call["root"].as_u64().unwrap_or(0) as usize];
        format!(
            "{} {members} from {root}: {}",
            call["collective"].as_str().unwrap(),
            call["elements"]
        )
    };
    let mut calls: Vec<_> = schedule["calls"].as_array().unwrap().iter().map(describe).collect();
    calls[1..].sort();
    let expected = [
        "all_reduce [0,1,2,3] from 0: 100",
        "broadcast [0,2] from 2: 7",
        "broadcast [1,3] from 3: 7",
        "send [0,2] from 0: 10",
        "send [0,2] from 2: 12",
        "send [1,3] from 1: 11",
        "send [1,3] from 3: 13",
    ];
    assert_eq!(calls, expected);
    assert_eq!(field(&listed(&path(3).display().to_string()), "elements"), [100, 7, 13, 11]);

    let refusal = || run(&format!("rankwise replay {all}")).with(1).err;
    let whole = fs::read_to_string(path(2)).unwrap();
    fs::write(path(2), &whole[..whole.len() - 9]).unwrap();
    assert!(refusal().contains("process88.json: the execution trace is cut short"));
    fs::remove_file(path(2)).unwrap();
    assert!(refusal().contains("not one for each of the job's 4 ranks"));
}
