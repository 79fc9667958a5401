//! Reads what Python wrote (see `fixtures/write.py`), and what no pickler would.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankwise_pickle::{Document, Error, Kind, MAX_DEPTH, Value};

const FIXTURES: [&[u8]; 4] = [
    include_bytes!("fixtures/protocol-2.pickle"),
    include_bytes!("fixtures/protocol-3.pickle"),
    include_bytes!("fixtures/protocol-4.pickle"),
    include_bytes!("fixtures/protocol-5.pickle"),
];
const JSON: &[u8] =
    br#" {"a": [1, -2, 18446744073709551615, 0.5], "b\n": {"c": [null, true, "text"]}}"#;

fn pickle(parts: &[&[u8]]) -> Vec<u8> {
    [b"\x80\x04", &parts.concat()[..], b"."].concat()
}

fn shown(document: Result<Document, Error>) -> Result<String, Error> {
    document?.walk(|top| format!("{top:?}"))
}

fn depth(value: Value) -> usize {
    let inner = value.items().chain(value.entries().flat_map(<[_; 2]>::from));
    inner.map(|item| depth(item) + 1).max().unwrap_or(0)
}

#[test]
fn every_protocol_gives_what_python_wrote() {
    for (protocol, bytes) in (2..).zip(FIXTURES) {
        let check = |top: Value| {
            let show = |key| format!("{:?}", top.get(key));
            let integers = "[0, 255, 65535, -1, 2147483648, -2147483649, 9223372036854775807, \
                            -9223372036854775808, 18446744073709551615, 1.6069380442589903e60]";
            assert_eq!(show("integers"), integers);
            assert_eq!(show("others"), r#"[None, true, false, 1.5, "naïve", ""]"#);
            assert_eq!(show("tuples"), "[[], [1], [1, 2], [1, 2, 3], [1, 2, 3, 4]]");
            assert!(top.get("tuples").items().all(|item| item.kind() == Kind::Tuple));
            assert_eq!(show("one"), r#"[{"key": [1]}]"#);
            assert_eq!(
                show("newer"),
                if protocol >= 4 { r#"[b"\x00b", [1], [2]]"# } else { "None" }
            );

            let shared: Vec<_> = top.get("shared").items().collect();
            assert_eq!(shared[0].id(), shared[1].id());
            assert_eq!(shared[1].get("line").as_u64(), Some(7));
            let batches =
                top.get("batches").items().map(|item| item.items().next().unwrap_or(item).as_u64());
            assert!(batches.eq((0..2001).map(|index| Some(index % 7))));
            assert_eq!(top.entries().len(), top.fields().count() + 1);
        };
        Document::read(bytes).unwrap().walk(check).unwrap();
    }
}

#[test]
fn json_gives_the_same_values() {
    let expected =
        r#"{"a": [1, -2, 18446744073709551615, 0.5], "b\n": {"c": [None, true, "text"]}}"#;
    assert_eq!(shown(Document::read(JSON)).unwrap(), expected);
    assert_eq!(shown(Document::read(&[b"\xef\xbb\xbf", JSON].concat())).unwrap(), expected);
    assert!(matches!(Document::read(b"{1}"), Err(Error::Json(_))));
    assert_eq!(Document::read(b"neither").unwrap_err(), Error::NotPickle);
}

#[test]
fn a_pickle_that_would_import_or_call_is_refused() {
    let message = |body: &[u8]| Document::read(&pickle(&[body])).unwrap_err().to_string();
    assert!(
        message(b"cbuiltins\nprint\n)R").contains(r#"would import "builtins.print" (at byte 2)"#)
    );
    assert!(
        message(b"\x8c\x08builtins\x94\x8c\x05print\x94\x93)R")
            .contains(r#"would import "builtins.print""#)
    );
    assert!(!message(b"c\x1b[2J\nx\n").contains('\x1b'));
    for opcode in *b"RbioPQ\x81\x82\x83\x84\x92\x93" {
        assert!(
            message(&[b'N', b'N', opcode]).starts_with("refused, because the pickle would"),
            "{opcode}"
        );
    }
}

#[test]
fn cycles_are_refused() {
    for body in [&b"]\x94h\x00a"[..], b"}\x94N]h\x00as", b"]\x94h\x00\x85a"] {
        assert_eq!(Document::read(&pickle(&[body])).unwrap_err(), Error::Cycle);
    }
}

#[test]
fn nesting_is_limited_however_it_is_written() {
    let forms: [fn(usize) -> Vec<u8>; 4] = [
        |levels| pickle(&[&b"](".repeat(levels), b"N", &b"e".repeat(levels)]),
        |levels| pickle(&[&b"]".repeat(levels), b"N", &b"a".repeat(levels)]),
        |levels| pickle(&[b"N", &b"\x85".repeat(levels)]),
        |levels| [b"[".repeat(levels), b"0".to_vec(), b"]".repeat(levels)].concat(),
    ];
    for form in forms {
        assert_eq!(Document::read(&form(MAX_DEPTH)).unwrap().walk(depth), Ok(MAX_DEPTH));
        for levels in [MAX_DEPTH + 1, 100_000] {
            assert_eq!(Document::read(&form(levels)).unwrap_err(), Error::TooDeep);
        }
    }
}

#[test]
fn a_walk_over_too_many_repetitions_is_stopped() {
    // Each tuple holds the one before it twice, which makes 2^60 leaves.
    let doubling: Vec<u8> = (0..60).flat_map(|level| [0x94, b'h', level, 0x86]).collect();
    fn count(value: Value) -> usize {
        value.items().map(count).sum::<usize>() + 1
    }
    assert_eq!(
        Document::read(&pickle(&[b"N", &doubling])).unwrap().walk(count),
        Err(Error::TooRepetitive)
    );

    let text = pickle(&[
        b"](X\x00\x00\x01\x00",
        &[b'x'; 1 << 16],
        b"\x94",
        &b"h\x00".repeat(10_000),
        b"e",
    ]);
    let length = |top: Value| top.items().filter_map(Value::as_str).map(str::len).sum::<usize>();
    assert_eq!(Document::read(&text).unwrap().walk(length), Err(Error::TooRepetitive));
}

#[test]
fn claimed_sizes_allocate_nothing() {
    let huge_text = pickle(&[b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f"]);
    assert!(matches!(Document::read(&huge_text), Err(Error::Cut { .. })));
    assert!(matches!(
        Document::read(&pickle(&[b"Nr\xff\xff\xff\xff"])),
        Err(Error::Damaged { offset: 3, .. })
    ));
}

#[test]
fn a_cut_file_is_an_error_wherever_it_ends() {
    assert_eq!(Document::read(b"").unwrap_err(), Error::Empty);
    for bytes in [FIXTURES[0], FIXTURES[3], &JSON[1..]] {
        for length in (1..bytes.len()).filter(|length| *length < 500 || length % 37 == 0) {
            assert_eq!(Document::read(&bytes[..length]).unwrap_err(), Error::Cut { length });
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn changed_bytes_give_a_document_or_an_error(
        sample in prop::sample::select(vec![FIXTURES[0], FIXTURES[3], JSON]),
        changes in prop::collection::vec((2..450usize, any::<u8>(), 0..3), 1..6),
    ) {
        let mut bytes = sample.to_vec();
        for (place, byte, change) in changes {
            let place = place % bytes.len();
            match change {
                0 => bytes[place] = byte,
                1 => bytes.insert(place, bytes[usize::from(byte) % bytes.len()]),
                _ => drop(bytes.remove(place)),
            }
        }
        if let Ok(document) = Document::read(&bytes) {
            prop_assert!(document.walk(depth).unwrap() <= MAX_DEPTH);
        }
    }
}
