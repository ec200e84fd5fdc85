package chaos;

import java.time.Duration;
import java.util.function.IntConsumer;
import taskbell.Run;
import taskbell.StepUnknown;
import taskbell.Suspended;

/** The steps of tests/src/script/refund.rs. */
record RefundSteps(Script script, Run run, IntConsumer insertEffect) {
  void follow(boolean isInTransaction) {
    Script.Refund refund = script.refund();
    boolean writesFirst = refund.writesFirst() && isInTransaction;
    if (writesFirst) {
      insertEffect.accept(1);
    }
    returned("reserve", run.step("reserve", Long.class, key -> reserve(writesFirst)));
    try {
      returned("bank", run.withoutTransaction().stepOnce("bank", Long.class, key -> callBank()));
    } catch (StepUnknown unknown) {
      returned("bank", null);
      returned("ask", run.withoutTransaction().step("ask", Long.class, key -> worked("ask")));
    }
    EventLog.recordStep(run, "Began", "delay", null);
    run.delay("delay", Duration.ofMillis(refund.delay()));
    returned("delay", null);
    EventLog.recordStep(run, "Began", "answer", null);
    try {
      Duration timeout = Duration.ofMillis(refund.timeout());
      returned("answer", run.waitForSignal("answer", Long.class, timeout).orElse(null));
    } catch (Suspended suspended) {
      Script.sleep(refund.unwind());
      throw suspended;
    }
    returned("book", run.step("book", Long.class, key -> book()));
  }

  private long reserve(boolean hasWritten) {
    if (!hasWritten) {
      insertEffect.accept(1);
    }
    Script.sleep(script.refund().work() + (run.attempt() > 1 ? script.retrySleep() : 0));
    script.pauseAt("before_mark", run);
    PausingTransactionManager.pauseAroundCommit(point -> script.pauseAt(point, run));
    return worked("reserve");
  }

  private long callBank() {
    long token = worked("bank");
    Script.sleep(script.refund().work());
    if (script.refund().callFails() && run.attempt() == 1) {
      throw new IllegalStateException("on purpose");
    }
    return token;
  }

  private long book() {
    insertEffect.accept(2);
    return worked("book");
  }

  private long worked(String step) {
    EventLog.recordStep(run, "Worked", step, null);
    return run.fencingToken();
  }

  private void returned(String step, Long value) {
    EventLog.recordStep(run, "Returned", step, value);
  }
}
