"""However packets are shared among files, tasks and nights, the flows are the same."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.capture import wire
from tests.capture.nights import Nights
from tests.capture.wire import MIDNIGHT, SECOND, Talk, pcap, tls

KEPT = {"flow_id": None, "day": None}
seeds = st.integers(0, 2**32)


def conversation(random, time, port):
    """A connection with repeats, keep-alives and pauses, and the sizes that it must give."""
    client, server = random.choice([("10.0.0.1", "203.0.113.1"), ("fd00::1", "2001:db8::1")])
    talk, sizes = Talk(time, port, client, server, isn=random.getrandbits(32)), []
    if is_tcp := random.random() < 0.7:
        hello = wire.hello_record(f"n{port}.example.com", padding_before=1500)
        talk.open().send(True, hello[:1400]).send(True, hello[1400:])
        sizes += [1400, len(hello) - 1400]
    for _ in range(random.randint(1, 50)):
        size, from_client = random.randint(4, 300), not sizes or random.random() < 0.3
        sizes.append(size if from_client else -size)
        if not is_tcp:
            talk.datagram(from_client, (b"?" + bytes([len(sizes)])).ljust(size, b"?"))
            continue
        talk.exchange(sizes[-1]).wait(random.choice([0, 0, SECOND]))
        if random.random() < 0.3:
            repeated = random.choice([1, size])
            talk.send(from_client, b"x" * repeated, back=repeated)
        if random.random() < 0.3:
            talk.send(not from_client)
    return talk.close() if is_tcp else talk, sizes[:32]


def traffic(seed, *, reuse_ports):
    """Around midnight. Returns the packets, and each flow's sizes and count of packets."""
    random, talks = Random(seed), []
    for port in random.sample(range(40_000, 60_000), random.randint(1, 4)):
        talks.append(conversation(random, MIDNIGHT - random.randint(0, 9 * SECOND), port))
        if reuse_ports and talks[-1][1][0] == 1400:
            talks.append(conversation(random, talks[-1][0].time, port))
    expected = sorted((sizes, len(talk.packets)) for talk, sizes in talks)
    return wire.by_time(*(talk for talk, _ in talks)), expected


def share_out(packets, random):
    """Into files by time, and perhaps by direction too, in any order."""
    sides = [packets]
    if random.random() < 0.5:
        sides = [[p for p in packets if p.from_client == side] for side in (True, False)]
    files = []
    for side in sides:
        cuts = sorted(random.choices(range(len(side) + 1), k=random.randint(0, 5)))
        files += [side[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True) if side[a:b]]
    random.shuffle(files)
    return [pcap(file) for file in files]


def night_by_night(folder, contents):
    return Nights(folder).take(*contents).flows


@settings(max_examples=120)
@given(seed=seeds, table_flows=st.sampled_from([1, 2, 1000]))
def test_files_in_any_order_give_the_flows_of_one_file(read_files, seed, table_flows):
    packets, expected = traffic(seed, reuse_ports=True)
    whole = read_files(pcap(packets)).flows

    files = share_out(packets, Random(seed))
    cut_up = read_files(*files, task_bytes=4_000, table_flows=table_flows).flows

    assert sorted((flow["sizes"], flow["packets"]) for flow in whole) == expected
    assert cut_up == whole
    assert read_files(*files).flows == whole


@settings(max_examples=60)
@given(seed=seeds)
def test_packets_written_out_of_order_give_the_same_flows(read_files, seed):
    random, (packets, _) = Random(seed), traffic(seed, reuse_ports=False)

    delayed = sorted(packets, key=lambda packet: packet.time + random.randint(0, 20_000))

    assert read_files(pcap(delayed)).flows == read_files(pcap(packets)).flows


@settings(max_examples=120)
@given(seed=seeds)
def test_files_that_arrive_on_different_nights_give_the_rows_of_one_file(tmp_path_factory, seed):
    packets, _ = traffic(seed, reuse_ports=True)
    folder = tmp_path_factory.mktemp("nights")

    nights = night_by_night(folder / "apart", share_out(packets, Random(seed)))

    # A flow keeps the id and the day with which it was first stored.
    whole = night_by_night(folder / "whole", [pcap(packets)])
    assert [row | KEPT for row in nights] == [row | KEPT for row in whole]
    assert len({row["flow_id"] for row in nights}) == len(whole)


def test_a_late_beginning_moves_neither_id_nor_day(tmp_path):
    packets = tls(time=MIDNIGHT - 4500).packets
    nights = Nights(tmp_path).take(pcap(packets[5:]))
    (before,) = nights.flows

    (after,) = nights.take(pcap(packets[:5])).flows

    assert (after["flow_id"], after["day"]) == (before["flow_id"], before["day"])
    assert (after["start_time"].day, after["server_name"]) == (28, "app.example.com")


def test_the_stored_state_holds_no_address_and_no_payload(tmp_path):
    secret = b"a secret that must not be stored"
    talk = Talk(client="fd12:3456:789a:bcde:f012:3456:789a:bcde", server="2001:db8::1").open()
    talk.send(True, wire.hello_record("x.example", 2000)[:100] + secret)
    other = Talk(client="fd00::77", server="2001:db8::1").open()
    other.send(True, wire.hello_record("x.example", 2000)[:100] + secret[::-1])

    (row,) = night_by_night(tmp_path / "one", [pcap(talk.packets)])
    (other_row,) = night_by_night(tmp_path / "other", [pcap(other.packets)])

    # Past the hash of the endpoints, nothing depends on the address or on what was said.
    assert row["meter_state"][-40:] == other_row["meter_state"][-40:]
    assert len(row["meter_state"]) < 100
    (named,) = night_by_night(tmp_path / "named", [pcap(tls("10-1-2-3.example").packets)])
    assert b"10-1-2-3" not in named["meter_state"]


def test_a_flow_that_release_0_2_stored_is_continued(tmp_path):
    packets = tls().packets
    (row,) = night_by_night(tmp_path / "now", [pcap(packets[:5])])
    state = bytes.fromhex(
        "0000005802b6fbb9a4f1d7f2ce7f80909994aecf9706c03e008cc09abc3704901701d4be1a069e03b06db001"
        "000202b06d020001001e6170702e6578616d706c652e636f6d06544c5304f02ef60ab26dd00f80af01d2be1a"
    )
    stored = row | {"flow_id": "3fcee55f8a473edb263ce1013c3b84ab", "meter_state": state}

    (flow,) = Nights(tmp_path, [stored]).take(pcap(packets[5:])).flows

    (whole,) = night_by_night(tmp_path / "whole", [pcap(packets)])
    unknown = dict.fromkeys(("meter_state", "dpi_category", "dpi_match"))
    assert flow | {"meter_state": None} == whole | unknown
    assert flow["flow_id"] == stored["flow_id"]
