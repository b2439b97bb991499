"""The ClientApp: a site joins once, then trains whenever it is asked."""

from collections.abc import Callable

from datasets import Dataset
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fl_peft.data.corpus import column
from fl_peft.errors import UserError
from fl_peft.federation.learner import Learner
from fl_peft.federation.messages import (
    Plan,
    Update,
    config_content,
    config_value,
    marks,
    read_weights,
)


class Site:
    """Its `app` keeps the model and the data's index in memory between messages."""

    def __init__(
        self,
        name: str,
        table_for: Callable[[Plan], Dataset],
        learner_for: Callable[[Plan], Learner],
        report: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.name = name
        self.dismissal: str | None = None
        """Set when the server has no more work: empty after a finished run, else the reason."""
        self._table_for, self._learner_for, self._report = table_for, learner_for, report
        self.app = ClientApp()
        self.app.query("join")(self._join)
        self.app.train()(self._train)
        self.app.query("dismiss")(self._dismiss)

    def _join(self, message: Message, context: Context) -> Message:
        plan = Plan.read(message)
        table = self._table_for(plan)
        _check_data(table, plan)
        self._learner = self._learner_for(plan)
        if self._learner.fingerprint != plan.backbone_fingerprint:
            raise UserError(
                f"This site's backbone has other weights than the server's "
                f"{plan.recipe.backbone}. Give --backbone a copy of that."
            )
        self._data = self._learner.data(table)
        self._report(f"Ready as {self.name} with {len(table):,} clips")
        return Message(config_content(name=self.name, clips=str(len(table))), reply_to=message)

    def _train(self, message: Message, context: Context) -> Message:
        number = config_value(message, "round")
        weights, loss = self._learner.fit(
            read_weights(message), self._data, occasion=f"{self.name}/{number}"
        )
        self._report(f"Round {number}/{self._learner.recipe.rounds}  loss {loss:.3f}")
        return Message(Update(weights, len(self._data), loss).to_content(), reply_to=message)

    def _dismiss(self, message: Message, context: Context) -> Message:
        self.dismissal = config_value(message, "reason")
        return Message(RecordDict(), reply_to=message)


def _check_data(table: Dataset, plan: Plan) -> None:
    if unknown := sorted(set(column(table, "label")) - set(plan.labels)):
        raise UserError(
            f"The server's labels are {', '.join(plan.labels)}, and this site also has "
            f"{', '.join(unknown)}. Rename or remove those."
        )
    own = marks(table)
    if shared := sorted(own[mark] for mark in own.keys() & plan.held_out):
        raise UserError(
            f"{shared[-1]} is in the server's dev or test set, so no site may train on it. If the "
            "server has the same corpus, pass --share K. If two people have one id, rename one."
        )
