"""The state machine, with the ordinary changes to code and database that promise 7 is about."""

from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import rule

from cronlease.engine.catalog import JobCatalog
from cronlease.engine.core import Invocation
from cronlease.errors import Conflict, InvalidInput, NotFound
from cronlease.operations import edit
from tests.trials.backup import Backup
from tests.trials.machine import Ledger
from tests.trials.world import first_name


class ChangingLedger(Ledger):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._backup = self._mailed_at_backup = None

    @rule(forgetting_formerly=st.booleans())
    def rename(self, forgetting_formerly):
        # Deleting the old job is how a person says that the new handler is unrelated.
        forgetting_formerly &= self.handler in JobCatalog(self.engine).jobs
        old = self.code.pop(self.handler)
        self.handler = f"{first_name(old.name)}-{len(old.names)}"
        if forgetting_formerly and old.kind == "mail" and not self._frozen():
            self.code[self.handler] = old.replace(name=self.handler, formerly=[])
            self.deploy()
            self._start(self.handler, Invocation("command"))
            self.witness.check()
        self.code[self.handler] = old.replace(name=self.handler, formerly=old.names)
        self.deploy()

    @rule(name=st.sampled_from(["news", "tips"]))
    def change_the_list(self, name):
        if self.code[self.handler].kind == "mail":
            self.code[self.handler] = self.code[self.handler].replace(list=name)
            self.deploy()

    @rule(
        change=st.sampled_from(
            [{"cron": "0 11 * * *"}, {"cron": "30 6 * * *"}, {"timezone": "Europe/London"}]
        )
    )
    def move_the_schedule_within_the_day(self, change):
        """Whoever had today's mail does not get another, whatever period it is given."""
        inbox, first = self.cron.mailgun.inbox, len(self.cron.mailgun.inbox)
        with suppress(Conflict, InvalidInput, NotFound):
            self._start(self.handler, Invocation("command"))
            between = len(inbox)
            edit.edit(self.engine, self.handler, fields=change, origin="trial")
            self._start(self.handler, Invocation("command"))
            today = self.cron.clock.now.date().isoformat()
            had = {mail.to for mail in inbox[first:between] if f"|{today}" in mail.subject}
            assert had.isdisjoint(mail.to for mail in inbox[between:]), "an edit mailed again"

    @rule(zone=st.sampled_from(["Asia/Tokyo", "America/Los_Angeles", "UTC"]))
    def change_the_databases_zone(self, zone):
        [database] = self.cron.sql("SELECT current_database() AS name")
        self.cron.sql(f"ALTER DATABASE {database['name']} SET timezone = %(zone)s", zone=zone)
        self.engine.close()  # new connections have the new zone

    @rule()
    def back_up_or_restore(self):
        if self._backup:
            self._restore()
        elif self.cron.sql("SELECT 1 FROM cronlease.ledger WHERE home IS NOT NULL"):
            self._backup = Backup(self.cron), set(self.opted_out), self.witness.ticked_at
            if self._mailed_at_backup is None:
                self._mailed_at_backup = len(self.cron.mailgun.inbox)

    @rule()
    def adopt(self):
        """The operator accepts the loss of whatever happened after the backup."""
        if self.witness.most_mails is not None:
            edit.adopt(self.engine, keep_jobs=True, origin="trial")
            for mail in self.cron.mailgun.inbox[self._mailed_at_backup :]:
                self.witness.resends[self.witness.read(mail)[0]] += 1
            self.witness.most_mails = None

    def _restore(self):
        for worker in self._frozen():
            worker.thaw(to_die=True)
        (backup, self.opted_out, ticked_at), self._backup = self._backup, None
        backup.put_back()
        # Each copy has tables of its own.
        self.cron.sql(
            "UPDATE cronlease.ledger SET server_mark = NULL, home = home || %(other)s",
            other={"table": 1},
        )
        self.witness.rewind(ticked_at)
        self.deploy()
        self._start(self.handler, Invocation("command"))

    def _recover(self):
        self.adopt()
        super()._recover()
