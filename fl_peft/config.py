"""Every setting, described once. Flags, recipe keys and `--help` come from here."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

from fl_peft.address import Address
from fl_peft.errors import UserError

BACKBONES = {
    "whisper-tiny": "openai/whisper-tiny",
    "whisper-base": "openai/whisper-base",
    "whisper-small": "openai/whisper-small",
    "wav2vec2-base": "facebook/wav2vec2-base-960h",
    "wavlm-base-plus": "microsoft/wavlm-base-plus",
}
FOLDS = 5
MIN_COHORT = 3


@dataclass(frozen=True, kw_only=True)
class Group:
    """Settings that belong together. A command's settings inherit from several groups."""

    def __post_init__(self) -> None:
        """End the chain of checks that the groups make through `super()`."""

    @classmethod
    def within(cls, settings: "Group") -> Self:
        """This group's part of a command's settings."""
        return cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})

    def plain(self) -> dict[str, Any]:
        """The settings as values that JSON and YAML can hold."""
        return {
            name: str(value.resolve()) if isinstance(value, Path) else value
            for name, value in asdict(self).items()
        }

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise UserError(f"--{name} must be {expected}, not {getattr(self, name)}.")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            self._require(name, 0 < getattr(self, name) < math.inf, "above 0")


@dataclass(frozen=True, kw_only=True)
class Recipe(Group):
    """The model and how it is trained. The server sends this to every site."""

    backbone: str = "whisper-tiny"
    """whisper-tiny, whisper-base, whisper-small, wav2vec2-base, wavlm-base-plus, or a hub id or
    folder of one of those families."""
    method: Literal["downstream", "adapter", "prompt", "lora"] = "lora"
    """What is trained beside the head: nothing (downstream), adapters, prompts or LoRA."""
    lora_rank: int = 8
    """Rank of LoRA on each feed-forward matrix."""
    lora_alpha: float = 1.0
    """LoRA's product is scaled by lora_alpha / lora_rank."""
    adapter_size: int = 128
    """Width of each adapter's bottleneck."""
    prompt_length: int = 5
    """Prompt vectors per layer."""
    max_seconds: float = 6.0
    """How much of each clip is used, from its start; 0.1 to 30."""
    rounds: int = 30
    """Rounds of training."""
    local_epochs: int = 1
    """Passes over a site's clips in each round."""
    batch_size: int = 32
    """Clips per step."""
    learning_rate: float = 5e-4
    """Adam's rate."""
    adam_beta1: float = 0.9
    """Decay of Adam's first moment."""
    adam_beta2: float = 0.98
    """Decay of Adam's second moment."""
    weight_decay: float = 1e-4
    """Adam's L2 penalty."""
    centre_head: bool = True
    """Train the head on inputs less their mean at the site. The model keeps its form, and learns
    in fewer rounds."""
    seed: int = 0
    """Decides the first weights, the order of clips and dropout. Splits do not depend on it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive(
            *("lora_rank", "lora_alpha", "adapter_size", "prompt_length"),
            *("rounds", "local_epochs", "batch_size", "learning_rate"),
        )
        self._require("max_seconds", 0.1 <= self.max_seconds <= 30, "from 0.1 to 30")
        self._require("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more")
        self._require("seed", 0 <= self.seed < 2**63, "from 0 to 2^63 - 1")
        for name in ("adam_beta1", "adam_beta2"):
            self._require(name, 0 <= getattr(self, name) < 1, "at least 0 and under 1")


@dataclass(frozen=True, kw_only=True)
class Source(Group):
    """Where clips and their labels come from."""

    data: Path
    """A CREMA-D folder, or a manifest with the columns path, label and speaker."""
    label_source: Literal["voted", "acted"] | None = None
    """CREMA-D's four voted classes or its six acted ones. Unset: voted if the vote table is
    there."""
    skip_bad_clips: bool = False
    """Go on without missing or unreadable clips, which otherwise stop the command."""


@dataclass(frozen=True, kw_only=True)
class Machine(Group):
    """How this machine computes. It is never sent to another party."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is the GPU if there is one."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the frozen layers; auto is bfloat16 where the processor has instructions for it."""
    cache: Path | None = None
    """Folder for cached features. Unset: $FL_PEFT_CACHE, or fl_peft in the user's cache folder."""
    allow_pickle: bool = False
    """Accept a hub id or folder that has no safetensors, through torch's weights-only loader."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(Machine, Recipe, Source):
    """What `fl-peft train` and `flower-server` share."""

    out: Path
    """The run folder. An unfinished run in it is resumed; a finished one is left as it is."""
    mode: Literal["federated", "central", "local"] = "federated"
    """central trains on all clips at one site; local trains each site alone."""
    clients: int | Literal["speaker"] | None = None
    """Number of sites, or speaker for one site per speaker. Unset: 8, or as many as there are
    training speakers if fewer."""
    fold: int | Literal["all"] = 1
    """Which fifth of the speakers is the test set, 1 to 5; all runs each in turn."""
    secure_aggregation: bool = True
    """Mask the updates, as sites on a network always do. It needs 3 sites or more."""
    wandb: Literal["offline", "online", "disabled"] = "offline"
    """offline writes W&B's log into the run folder and sends nothing."""
    wandb_project: str = "fl-peft"
    """The W&B project."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("fold", self.fold in ("all", *range(1, FOLDS + 1)), f"1 to {FOLDS}, or all")
        if isinstance(self.clients, int):
            self._require_positive("clients")


@dataclass(frozen=True, kw_only=True)
class ServerSettings(RunSettings):
    """Settings of `flower-server`."""

    data: Path | None = None  # type: ignore[assignment]
    """A corpus that supplies the dev and test sets. Unset: the sites hold out speakers of their
    own, and the server gets the sum of their confusion matrices."""
    labels: str = "angry,happy,neutral,sad"
    """The classes, with commas between them, when there is no --data to take them from."""
    keys: Path | None = None
    """The server folder that `fl-peft keys init` made. Unset: a trial on loopback with --clients
    sites, which find their kits by themselves."""
    address: str | None = None
    """HOST:PORT to listen on. Unset: the roster's port on all interfaces, or 127.0.0.1:9092 without
    --keys."""
    quorum: int | None = None
    """The fewest sites with which a round may close. Unset: more than half, and at least 3."""
    deadline: float = 600.0
    """Seconds that a site has for each step of a round, training included, before the round goes
    on without it."""
    wait: float = 600.0
    """Seconds to wait for all sites at the start, and for a quorum at any time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("fold", self.fold != "all", "a single fold on a server")
        self._require("mode", self.mode == "federated", "federated on a server")
        self._require("secure_aggregation", self.secure_aggregation, "true on a server")
        self._require("quorum", self.quorum is None or self.quorum >= 2, "2 or more")
        self._require_positive("deadline", "wait")
        _check_address(self.address, self.keys, "--keys")


@dataclass(frozen=True, kw_only=True)
class ClientSettings(Machine, Source):
    """Settings of `flower-client`."""

    kit: Path | None = None
    """The folder with this site's site.key and the roster.json. Unset: join a trial on loopback."""
    out: Path | None = None
    """Where the final model is saved. Unset: a new folder under runs/."""
    address: str | None = None
    """The server's HOST:PORT. Unset: the one in the kit, or 127.0.0.1:9092 without --kit."""
    share: int | None = None
    """Use only the K-th site's speakers, as `fl-peft train` deals them, of a corpus that all sites
    have. Unset: use all of --data."""
    backbone: str | None = None
    """The one backbone that this site trains; its weights must be the server's. Unset: the server's
    choice among whisper-tiny, whisper-base, whisper-small and wav2vec2-base."""
    min_cohort: int = MIN_COHORT
    """This site adds to no sum over fewer sites."""
    wait: float = 600.0
    """Seconds to wait for the server, at the start and whenever it is lost."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("share", self.share is None or self.share > 0, "above 0")
        self._require("min_cohort", self.min_cohort >= 2, "2 or more")
        self._require_positive("wait")
        _check_address(self.address, self.kit, "--kit")


def _check_address(address: str | None, keys: Path | None, flag: str) -> None:
    if address and not Address.parse(address).loopback and not keys:
        raise UserError(
            f"{address} is not loopback, so it needs {flag}. See `fl-peft keys --help`."
        )
