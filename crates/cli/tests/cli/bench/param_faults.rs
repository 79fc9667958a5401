//! Command lines on which PARAM's comms.py hangs, crashes or misleads.

use serde_json::json;

use super::{assert_refused, bench};

#[test]
fn incast_and_multicast_finish() {
    for blocking in [0, 1] {
        let ended =
            bench(&format!("--np 3 --collective incast,multicast --ss 8 --z {blocking} --json"));
        assert_eq!((ended.column("bytes"), ended.column("wrong")), (json!([16, 8]), json!([0, 0])));
    }
}

#[test]
fn pair_mode_prints_its_row() {
    let ended =
        bench("--np 2 --pair --collective-pair all_gather --overlap-pair-pgs --ss 64 --json");
    assert_eq!(ended.column("pair")[0]["collective"], "all_gather");
    assert_eq!((ended.column("bytes"), ended.column("wrong")), (json!([128]), json!([0])));
}

#[test]
fn a_pair_can_have_groups_of_its_own() {
    let groups = "--process-group [0,1] [2,3] --process-group-pair [0,2],[1,3] [0:3]";
    let ended =
        bench(&format!("--np 4 --collective-pair all_gather reduce {groups} --ss 64 --json"));
    assert_eq!(ended.json()["groups"], json!([[0, 1], [2, 3]]));
    assert_eq!((ended.column("bytes"), ended.column("wrong")), (json!([192]), json!([0])));
}

#[test]
fn all_gather_v_runs() {
    assert_eq!(
        bench("--np 3 --collective all_gather_v --ss 1k --json").column("wrong"),
        json!([0])
    );
}

#[test]
fn a_size_smaller_than_one_element_for_each_rank_is_explained() {
    let flags = "--np 3 --collective all_to_all_single --ss 4 --json";
    let rounded = bench(flags);
    assert!(rounded.column("bytes") == json!([0]) && rounded.err.contains("4 B is too small"));
    let spread = bench(&format!("{flags} --include-0B"));
    assert_eq!((spread.column("bytes"), spread.column("wrong")), (json!([4]), json!([0])));
}

#[test]
fn bitwidth_really_quantises() {
    let figures = &bench("--np 2 --bitwidth 8 --ss 64k --json").column("quantised")[0];
    assert!((1e-4..0.02).contains(&figures["relative_error"].as_f64().unwrap()), "{figures}");
}

#[test]
fn a_lower_case_suffix_and_bfloat16_are_measured() {
    let ended = bench("--np 2 --b 1k --e 1k --data-type bfloat16 --json");
    assert_eq!((ended.column("bytes"), ended.column("wrong")), (json!([1024]), json!([0])));
}

#[test]
fn head_rows_have_a_total_time_and_their_own_name() {
    let out = bench("--np 2 --ss 1M --format param-head").out;
    assert!(out.split_whitespace().last().unwrap().parse::<f64>().unwrap() > 0.0);
    let out = bench("--np 2 --ss 8 --pt2pt one2one --format param-head").out;
    assert!(out.contains("COMMS-RES-pt2pt-float32"));
}

#[test]
fn the_statistics_of_several_groups_cover_every_rank() {
    let times = &bench("--np 4 --multi-comms 2 --ss 8 --json").column("rank_us")[0];
    assert_eq!(times.as_array().unwrap().iter().filter(|us| us.is_number()).count(), 4);
}

#[test]
fn mistakes_are_refused() {
    assert_refused("-b 1M -e 1M --colective all_gather", "--collective");
    assert_refused("--collective reduce --root 5", "--root names rank 5");
    assert_refused("--n 0", "--n is 0");
    assert_refused("--f 1", "never grow");
    assert_refused("--collective broadcast_object_list --c 1", "pickling");
}
