import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_peft.privacy import fixed_point, protocol, shamir
from fl_peft.privacy.collector import Collector
from fl_peft.privacy.contributor import Contributor
from fl_peft.privacy.protocol import Cohort, Proof, Survivors
from fl_peft.privacy.ring import Ring
from fl_peft.privacy.roster import Member, Roster, new_key, public_text
from fl_peft.privacy.wire import Refusal

STEPS = ("keys", "share", "mask", "confirm", "unmask")
REQUEST = b"request"


class Sum:
    """An honest server and sites, which a test takes step by step or leads astray."""

    def __init__(self, count, size=6):
        self.keys = {f"s{i}": new_key() for i in range(count)}
        members = [Member(name=n, key=public_text(k.public_key())) for n, k in self.keys.items()]
        self.roster = Roster(sites=members)
        self.sites = {n: Contributor(n, key, self.roster, 3) for n, key in self.keys.items()}
        random = np.random.default_rng(count)
        self.values = {name: random.normal(0, 10, size) for name in self.sites}
        self.server = Collector(self.roster, 3, size, REQUEST)
        self.alive, self.seen = list(self.sites), {}

    def run(self, last="unmask", drops=None):
        for step in STEPS[: STEPS.index(last) + 1]:
            self.alive = [name for name in self.alive if (drops or {}).get(name) != step]
            for name in self.alive:
                getattr(self, f"_{step}")(name, self.sites[name])
            if step == "keys":
                self.cohort = self.server.close_cohort()
        return self

    def masked(self, name, request=REQUEST):
        self.sites[name].accept(self.server.delivery(name))
        return self.sites[name].mask(request, self.values[name])

    def _keys(self, name, site):
        self.server.add_keys(name, site.keys)

    def _share(self, name, site):
        self.server.add_mail(name, site.share(self.cohort))

    def _mask(self, name, site):
        signed, self.seen[name] = self.masked(name)
        self.server.add_input(name, signed, self.seen[name])

    def _confirm(self, name, site):
        if name in self.cohort.ring.committee:
            self.server.add_confirmation(name, site.confirm(self.server.survivors()))

    def _unmask(self, name, site):
        self.server.add_shares(name, site.unmask(self.server.proof(name)))

    def assert_exact(self):
        expected = sum(self.values[name] for name in self.seen)
        np.testing.assert_allclose(self.server.total(), expected, atol=len(self.seen) * 2**-19)


@given(st.integers(3, 9), st.data())
def test_the_sum_is_right_whoever_drops_out_at_whichever_step(count, data):
    spare = count - max(3, count // 2 + 1)
    names = st.sampled_from([f"s{i}" for i in range(count)])
    drops = data.draw(st.dictionaries(names, st.sampled_from(STEPS), max_size=spare))
    Sum(count).run(drops=drops).assert_exact()


def test_a_large_cohort_uses_a_sparse_graph_and_survives_drop_outs():
    run = Sum(100).run(drops={f"s{i}": STEPS[i % 5] for i in range(15)})
    assert len(run.cohort.ring.around("s50")) == 33
    run.assert_exact()


def test_what_the_server_sees_is_uniform_and_new_every_time():
    one, other = (Sum(3, size=20_000).run("mask").seen["s0"] for _ in range(2))
    assert np.bincount(one.ravel(), minlength=256).std() < 30
    assert (one == other).mean() < 0.01


def test_a_late_input_stays_under_its_own_mask():
    run = Sum(5, size=1000).run(drops={"s0": "mask"})
    run.assert_exact()
    late = fixed_point.unpack(run.masked("s0")[1])
    # The server now has all that it will ever get: the late site's key to the pairwise masks.
    pairwise = np.zeros(len(late), np.uint64)
    peers = {name: run.cohort.keys[name].mask for name in run.alive}
    protocol.add_pair_masks(pairwise, "s0", run.server._recover("s0"), peers)
    rest = late - pairwise
    assert np.abs(fixed_point.decode(rest)[:-1] - run.values["s0"]).mean() > 1e5
    own = protocol.own_mask(run.sites["s0"]._own_secret, len(late))
    np.testing.assert_allclose(fixed_point.decode(rest - own)[:-1], run.values["s0"], atol=1e-5)
    # Nobody answers a second time with the other secret.
    with pytest.raises(Refusal, match="out of turn"):
        run.sites["s1"].unmask(run.server.proof("s1"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda keys, fake: Cohort(quorum=2, keys=keys), "fewer than 3"),
        (lambda keys, fake: Cohort(quorum=3, keys={"s0": keys["s0"]}), "fewer than 3"),
        (lambda keys, fake: Cohort(quorum=3, keys=keys | {"new": fake}), "new, which is not on"),
        (lambda keys, fake: Cohort(quorum=3, keys=keys | {"s1": fake}), "s1 did not sign"),
        (lambda keys, fake: Cohort(quorum=3, keys=keys | {"s2": keys["s1"]}), "s2 did not sign"),
    ],
)
def test_a_site_refuses_a_small_cohort_and_invented_peers(change, message):
    run = Sum(3).run("keys")
    fake = Contributor("s1", new_key(), run.roster, 3).keys
    with pytest.raises(Refusal, match=message):
        run.sites["s0"].share(change(run.cohort.keys, fake))


def test_a_site_refuses_to_mask_or_unmask_among_too_few():
    run = Sum(5).run("share", drops=dict.fromkeys(["s2", "s3", "s4"], "share"))
    with pytest.raises(Refusal, match="fewer than 3"):
        run.masked("s0")
    with pytest.raises(Refusal, match="fewer than 3"):
        Sum(5).run("mask").sites["s0"].confirm(Survivors(names=["s0", "s1", "s1"]))


def test_sites_cannot_be_told_different_things_about_who_dropped_out():
    run = Sum(5).run("mask")
    everyone, fewer = list(run.sites), list(run.sites)[1:]
    told = {name: everyone if name < "s3" else fewer for name in everyone}
    signed = {n: run.sites[n].confirm(Survivors(names=told[n])).signature for n in everyone}
    terms = run.server.proof("s4").terms
    for name, witnesses in (("s3", ["s3", "s4"]), ("s4", everyone)):
        proof = Proof(names=fewer, terms=terms, confirmations={w: signed[w] for w in witnesses})
        with pytest.raises(Refusal, match=r"too few sites confirmed|did not sign"):
            run.sites[name].unmask(proof)


def test_sites_that_were_given_different_models_do_not_unmask():
    run = Sum(3).run("share")
    terms = {n: run.masked(n, request=n.encode())[0].signature for n in run.sites}
    everyone = Survivors(names=list(run.sites))
    signed = {name: site.confirm(everyone).signature for name, site in run.sites.items()}
    with pytest.raises(Refusal, match="did not sign"):
        run.sites["s0"].unmask(Proof(names=everyone.names, terms=terms, confirmations=signed))


def test_the_server_refuses_a_wrong_shape_and_a_replay_and_still_gets_the_sum():
    run = Sum(5).run(drops={"s0": "mask"})
    signed, packed = run.masked("s0")
    with pytest.raises(Refusal, match="wrong shape"):
        run.server.add_input("s0", signed, packed[:1])
    with pytest.raises(Refusal, match="replayed"):
        run.server.add_input("s0", Sum(5).run("share").masked("s0")[0], packed)
    run.assert_exact()


def test_a_false_share_spoils_the_sum_loudly():
    run = Sum(3).run()
    run.server._shares["s0"]["s1"] = shamir.new_secret()
    with pytest.raises(Refusal, match="do not cancel"):
        run.server.total()


def test_a_newcomer_waits_until_every_roster_has_it():
    run = Sum(4)
    older = Roster(sites=run.roster.sites[:3])
    run.sites["s0"] = Contributor("s0", run.keys["s0"], older, 3)
    assert list(run.run("keys").cohort.keys) == ["s0", "s1", "s2"]
    assert run.server.with_old_roster() == ["s0"]


def test_two_gaps_part_the_ring():
    ring = Ring(map(str, range(200)), b"seed")
    order = sorted(ring.point, key=ring.point.get)
    assert ring.connects(set(order[:150])) and ring.connects(set(order[::16]))
    assert not ring.connects(set(order[:50] + order[66:150]))


@given(st.integers(1, 2000), st.floats(-1, 1))
def test_fixed_point_sums_cannot_wrap(sites, fraction):
    edge = fixed_point.limit(sites)
    values = np.array([edge, -edge, fraction * edge], np.float64)
    residues = fixed_point.unpack(fixed_point.pack(fixed_point.encode(values, sites)))
    total = fixed_point.decode(residues * np.uint64(sites))
    np.testing.assert_allclose(total / sites, values, rtol=0, atol=2**-19)


@pytest.mark.parametrize("value", [fixed_point.limit(8) + 1, -np.inf, np.nan])
def test_fixed_point_never_clips(value):
    with pytest.raises(OverflowError):
        fixed_point.encode(np.array([0.0, value]), 8)


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    secret = shamir.new_secret()
    shares = dict(enumerate(shamir.split(secret, 3, range(1, 6)), 1))
    for size in (2, 3, 4):
        for points in itertools.combinations(shares, size):
            assert (shamir.recover({x: shares[x] for x in points}) == secret) == (size >= 3)
