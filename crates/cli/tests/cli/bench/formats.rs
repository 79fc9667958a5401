//! Both tools' flags, and every form of output.

use serde_json::json;

use super::{assert_refused, bench, command, run};

/// The width of each right-aligned field after `prefix`.
fn widths(line: &str, prefix: &str) -> Vec<usize> {
    let fields = line.strip_prefix(prefix).unwrap().as_bytes();
    let ends = (1..=fields.len())
        .filter(|&end| fields[end - 1] != b' ' && fields.get(end).is_none_or(|&next| next == b' '));
    ends.scan(0, |start, end| Some(end - std::mem::replace(start, end))).collect()
}

/// The header and the first row.
fn param_lines(flags: &str) -> [String; 2] {
    let out = bench(&format!("--np 2 --ss 1k {flags}")).out;
    let mut lines = out.lines().filter(|line| line.contains("COMMS-RES")).map(String::from);
    [lines.next().unwrap(), lines.next().unwrap()]
}

#[test]
fn json_has_the_documented_fields_and_the_machine() {
    let ended = bench("--np 2 --collective all_reduce --op adasum --b 8 --e 32 --f 2 --json");
    let results = ended.json();
    assert_eq!((&results["schema"], ended.column("bytes")), (&json!(1), json!([8, 16, 32])));
    let row = &results["rows"][0];
    let named = ["collective", "op", "dtype", "ranks", "wrong"].map(|field| &row[field]);
    assert_eq!(json!(named), json!(["all_reduce", "adasum", "float32", 2, 0]));
    let figure = |field: &str| row[field].as_f64().unwrap();
    assert!(["min_us", "p50_us", "p75_us", "p95_us", "max_us"].map(figure).is_sorted());
    assert_eq!(figure("algbw_gbps"), 8.0 / figure("p50_us") / 1e3);
    assert_eq!(
        (&results["backend"], &results["hosts"][0]["ranks"]),
        (&json!("shm"), &json!([0, 1]))
    );
    assert_eq!(results["versions"]["rankwise"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_table_ends_with_floor_peak_and_half() {
    let out = run("rankwise bench --ss 8,64k").with(0).out;
    assert!(out.contains("64 KiB") && out.contains("p99 call"), "{out}");
    let last = out.lines().last().unwrap();
    assert!(last.starts_with("Latency floor") && last.contains("half of it from"), "{last}");
}

#[test]
fn params_old_layout() {
    let [header, row] = param_lines("--format param");
    assert_eq!(
        header,
        "\tCOMMS-RES       size (B)  nElementsPerRank   Latency(us):p50         p75         p95         Min         Max    AlgBW(GB/s) BusBW(GB/s)"
    );
    assert!(row.starts_with("\tCOMMS-RES           1024               256"));
    assert_eq!(widths(&row, "\tCOMMS-RES"), [15, 18, 18, 12, 12, 12, 12, 15, 12]);

    let [header, row] = param_lines("--format param --pair 1 --collective-pair all_to_all");
    assert!(header.contains("nElementsPerRank  nElementsPairPerRank   Latency"));
    assert_eq!(row.split_whitespace().skip(1).take(3).collect::<Vec<_>>(), ["2048", "256", "128"]);
    assert_eq!(widths(&row, "\tCOMMS-RES"), [15, 18, 22, 18, 12, 12, 12, 12, 15, 12]);

    let [_, row] = param_lines("--format param --pt2pt one2one --window 3");
    assert_eq!(widths(&row, "\tCOMMS-RES"), [15, 20, 10, 10, 25, 10, 10, 15, 15, 18, 18]);
    let [_, row] = param_lines("--format param --bitwidth 8");
    assert_eq!(widths(&row, "\tCOMMS-RES-QUANT\t"), [15, 18, 25, 15, 15, 15]);
}

#[test]
fn params_head_layout() {
    let [header, row] = param_lines("--format param-head --tag night");
    assert_eq!(
        header,
        "\tCOMMS-RES                          total-size (B)  nElementsPerRank      Time(us):p50         p75         p95         Min         Max    AlgBW(GB/s) BusBW(GB/s) TotalTime(us):p50"
    );
    let prefix = "\tCOMMS-RES-all_reduce-float32-night";
    assert_eq!(widths(&row, prefix), [18, 18, 18, 12, 12, 12, 12, 15, 12, 20]);
}

#[test]
fn the_table_of_nccl_tests() {
    let flags = "-b 1k -e 2k -f 2 -n 2 -w 1 -g 1 -d half -o max -r 1 -c 2 -z 1 --format nccl";
    let out = run(&format!("rankwise bench --np 2 --collective reduce,gather {flags}")).with(0).out;
    let rows: Vec<_> = out.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(rows.len(), 4);
    assert!(rows[0].starts_with("        1024           512      half     max       1  "));
    assert!(rows[3].starts_with("        2048           512      half    none       1  "));
    assert_eq!(widths(rows[0], ""), [12, 14, 10, 8, 8, 9, 8, 8, 8, 9, 8, 8, 8]);
    assert!(out.contains("\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "), "{out}");
}

#[test]
fn the_variables_of_nccl_tests_are_honoured() {
    let mut line = command("rankwise bench --np 2 --ss 8 --n 1 --json");
    line.env("NCCL_TESTS_SPLIT", "AND 0x1").env("NCCL_TESTS_MIN_BW", "1e6");
    let ended = super::Ended::from(line.output().unwrap()).with(1);
    assert_eq!((ended.column("groups"), ended.column("ranks")), (json!([2]), json!([1])));
    assert!(ended.err.contains("NCCL_TESTS_MIN_BW"));
}

#[test]
fn ranks_are_split_as_nccl_tests_splits_them_and_each_group_is_reported() {
    let split = |variables: &[(&str, &str)], format: &str| {
        let mut line = command(&format!("rankwise bench --np 4 --ss 1k --n 2 --format {format}"));
        super::Ended::from(line.envs(variables.iter().copied()).output().unwrap()).with(0)
    };
    let (mask, rule) = ("NCCL_TESTS_SPLIT_MASK", "NCCL_TESTS_SPLIT");
    for (variables, groups) in [
        (&[(mask, "0x1")][..], json!([[0, 2], [1, 3]])),
        (&[(mask, "a"), (rule, "MOD 2")], json!([[0, 1], [2, 3]])),
        (&[(mask, ""), (rule, "or 0X2")], json!([[0, 2], [1, 3]])),
        (&[(rule, "&012")], json!([[0, 1], [2, 3]])),
    ] {
        let results = split(variables, "json").json();
        assert_eq!(results["groups"], groups, "{variables:?}");
        let row = &results["rows"][0];
        let time = |member: usize| {
            row["rank_us"][groups[1][member].as_u64().unwrap() as usize].as_f64().unwrap()
        };
        let second_us = row["by_group"][1]["p50_us"].as_f64().unwrap();
        assert!((second_us - (time(0) + time(1)) / 2.0).abs() < 1e-6, "{row}");
    }
    let log = split(&[(mask, "1")], "nccl").out;
    assert!(log.contains("Rank  3 Group  1 on") && log.contains("\n#  group 1: "), "{log}");
    let read = rankwise_schema::BenchResults::from_file("log", log.as_bytes()).unwrap();
    assert_eq!((read.rows[0].ranks, read.rows[0].groups), (2, Some(2)));

    let uneven = split(&[(rule, "DIV 3")], "table").out;
    assert!(
        uneven.contains("Group 1 is rank 3.") && uneven.contains("2 groups of up to 3"),
        "{uneven}"
    );
    let alone = split(&[(rule, "MOD 8")], "json");
    assert!(alone.column("ranks") == json!([1]) && alone.err.contains("NCCL_TESTS_SPLIT=MOD 8"));
}

#[test]
fn the_rest_of_nccl_tests_is_measured_and_read_back() {
    let flags = "-g 2 -t 2 -p 1 -u 3 -M 1 -d f8e4m3,half -o mulsum -b 1k -e 1k --format nccl";
    let ended = bench(&format!("--collective reduce_scatter,hypercube {flags}"));
    assert!(ended.err.contains("GB after connecting") && ended.out.contains("values : 0 OK"));
    let read = rankwise_schema::BenchResults::from_file("log", ended.out.as_bytes()).unwrap();
    let named =
        |row: &rankwise_schema::BenchRow| json!([row.collective, row.op, row.dtype, row.ranks]);
    assert_eq!(named(&read.rows[0]), json!(["reduce_scatter", "mulsum", "float8_e4m3fn", 4]));
    assert_eq!(named(&read.rows[3]), json!(["hypercube", null, "float16", 4]));
    assert!((read.rows[3].busbw_gbps * read.rows[3].p50_us - 0.768).abs() < 1e-9);
}

#[test]
fn a_matrix_file_sets_the_traffic_of_all_to_allv() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |text: &str| {
        std::fs::write(&file, text).unwrap();
        let mut line = command("rankwise bench --np 2 --n 1 --collective alltoallv --json");
        line.env("NCCL_TESTS_ALLTOALLV_MATRIX_FILE", file.path());
        super::Ended::from(line.env("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE", "2").output().unwrap())
    };
    assert_eq!(
        with("\u{feff}16 48 9\r\n0 1.6e1 9\n\n9 9 9\n").with(0).column("bytes"),
        json!([128])
    );
    for text in ["", "16", "1 2\n3", "1 2\n3 -4", "1 2\n3 x"] {
        assert!(with(text).with(2).err.contains("MATRIX_FILE"), "{text}");
    }
}

#[test]
fn each_form_has_its_own_times_of_iterations() {
    let out =
        bench("--np 2 --collective all_reduce,all_gather --ss 1k -I 1 -K 1 --format nccl").out;
    let form = "time algbw busbw #wrong i_min i_max i_p99 i_cv%";
    let lines: Vec<Vec<_>> = out.lines().map(|line| line.split_whitespace().collect()).collect();
    let heading = format!("# size count type redop root {form} {form}");
    assert!(lines.iter().any(|words| words.join(" ") == heading), "{out}");
    let rows: Vec<_> = lines.iter().filter(|words| words[0] != "#").collect();
    assert_eq!(rows.len(), 2);
    // -K leaves one of the two iterations, which is then both the fastest and the slowest.
    assert!(
        rows.iter().all(|row| row.len() == 21 && row[9] == row[10] && row[17] == row[18]),
        "{out}"
    );
    let stamped = bench("--np 1 --ss 8 -S 1 -C 1 --format nccl").out;
    let row = stamped.lines().find(|line| !line.starts_with('#')).unwrap();
    assert!(row.split_whitespace().count() == 15 && stamped.contains("cputime"), "{stamped}");
}

#[test]
fn an_uneven_all_to_all_has_the_size_of_its_largest_output() {
    for (split, bytes) in [("--in-split 0,1000,2000", 24_000), ("--out-split 0,1000,2000", 12_000)]
    {
        let ended = bench(&format!("--np 3 --collective all_to_allv {split} --json"));
        assert_eq!((ended.column("bytes"), ended.column("wrong")), (json!([bytes]), json!([0])));
    }
}

#[test]
fn html_is_written_beside_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("nightly.html");
    assert!(bench(&format!("--np 2 --ss 8 --html {}", page.display())).out.contains("all_reduce"));
    assert!(std::fs::read_to_string(page).unwrap().contains("</html>"));
}

#[test]
fn csv_holds_the_rows_of_the_json() {
    let out = bench("--np 2 --ss 8,16 --c 0 --format csv").out;
    let lines: Vec<_> = out.lines().collect();
    assert!(lines[0].starts_with("collective,op,dtype,ranks,bytes,p50_us,"));
    assert!(lines[0].contains(",iterations_p99_us,") && lines.len() == 3);
    assert!(lines[2].starts_with("all_reduce,sum,float32,2,16,"));
}

#[test]
fn one_dash_and_two_dashes_keep_their_own_meanings() {
    let found = |flags: &str, field| bench(&format!("--np 2 --json {flags}")).column(field);
    assert_eq!(found("-b 1M -e 3M", "bytes"), json!([1 << 20, 2 << 20, 3 << 20]));
    assert_eq!(found("--b 1M --e 3M", "bytes"), json!([1 << 20, 2 << 20]));
    assert_eq!(found("-b 8 -e 24 -i 8 -c 0", "wrong"), json!([null, null, null]));
    assert_eq!(found("--b 16", "bytes"), json!([16, 32, 64]));
    assert_eq!(found("--collective all_to_allv --i 3,1", "bytes"), json!([24]));
    assert_eq!(found("--collective all_to_allv --o 3,1", "bytes"), json!([16]));
    assert_eq!(found("--ss 8 -o prod,bxor -d char,double", "op"), json!(["prod", "bxor", "prod"]));
    let timing =
        |flag: &str| bench(&format!("--np 1 --ss 8 --json {flag}")).json()["timing"].take();
    let timings = ["--z 1", "--blocking 1", "-z 3", "-z 1", "-z 2"].map(timing);
    let after = "after_barrier";
    assert_eq!(timings, [after, after, after, "with_barrier", "back_to_back"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_reason() {
    for (flags, reason) in [
        ("--backend xla", "wheel"),
        ("--device tpu", "--backend xla"),
        ("--nw-stack pytorch-xla-tpu", "--backend xla"),
        ("--backend gloo", "wheel"),
        ("--device cuda", "--backend nccl"),
        ("-g 300", "ask for 600 ranks"),
        ("-R 1", "NCCL's own interface"),
        ("-G 4", "CUDA graphs"),
        ("--enable-profiler", "needs a backend of torch.distributed"),
        ("--mode comms --kernel gemm", "need --mode compute"),
        ("--mode compute --kernel d2h", "needs a GPU"),
        ("--mode compute --mm-dim 2 3", "three for gemm"),
        ("--mode compute --mm-dim 0", "at least 1"),
        ("--mode compute --mm-dim 9999999", "would not fit in memory"),
        ("--mode comms-compute --pair", "beside one call"),
        ("--mode dlrm --ss 8", "does not take"),
        ("--num-batches 3 --warmup-batches 3", "must be more than that"),
        ("--arch-mlp-bot 99999999999-99999999999", "would not fit in memory"),
        ("-n 2 -K 2", "more iterations than it leaves out"),
        ("-d f8", "the types are"),
        ("--np 3 --collective hypercube", "power of two"),
        ("--op adasum -d int", "adasum is not defined for int32"),
        ("--bitwidth 8 --collective all_gather", "not to all_gather"),
        ("--bitwidth 3", "2, 4, 8, 16 or 32"),
        ("--multi-comms 0", "at least 1"),
        ("--process-group [0,2]", "names rank 2"),
        ("--process-group [0,1][1]", "in two process groups"),
        ("--src-ranks 1", "applies only to incast"),
        ("--pt2pt pairwise --src-ranks 0 --dst-ranks 0", "share no rank"),
        ("--collective all_to_allv --i 1,2,3", "one count for each"),
        ("--collective all_to_allv --i 1,2 --o 1,2", "contradict"),
        ("--tolerance 10", "--baseline"),
        ("--b 2M --e 1M", "larger than the last"),
        ("--b 8 --e 1G --sb 1", "more than 10000 sizes"),
        ("--b 8 --e 8T", "would not fit in memory"),
    ] {
        assert_refused(flags, reason);
    }
}
