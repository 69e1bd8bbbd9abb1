"""A site's part of the report stage, without a budget."""

from hushtune.base.arrays import Arrays
from hushtune.base.files import put_in_place, remove
from hushtune.base.formats import json_array, json_in
from hushtune.pipelines.federate.models import SiteModel
from hushtune.pipelines.federate.private import Member
from hushtune.pipelines.federate.scores import scored
from hushtune.pipelines.federate.settings import NOTICE
from hushtune.pipelines.federate.storage import lost
from hushtune.privacy.mechanisms.gaussian import Gaussian


class Evaluator(Member):
    """Runs on the site's machine. The model and the test rows stay there, and the score leaves."""

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        order, folder = json_in(query["order"]), self.home.parent / "model"
        if (state := self.states(order["run"]).load(order["after"])) is None:
            raise lost(self.home.parents[2])
        self.network.load(query | state)
        model = SiteModel.of(
            self.network, self.tokenizer, self.task, self.labels, self.settings.model, NOTICE
        )
        remove(new := folder.with_name("new-model"))
        model.save(new)
        put_in_place(new, folder)
        return {"facts": json_array(scored(model, self.tests or order["tests"]) | {"model": str(folder)})}
