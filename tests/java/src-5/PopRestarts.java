import java.util.List;

/** What only this release can leave with a broker that is then killed. */
final class PopRestarts {
  private PopRestarts() {}

  public static void acksAndInvisibilitySurviveARestart(Scenario s) throws Exception {
    Popping.setPopTopic(s, 1);
    var sent = s.send(6);
    s.awaitStored(s.queue(0), 6);
    var popper = new Popper(s);
    s.awaitOthers();
    long poppedMs = System.currentTimeMillis();
    var popped = popper.take(4, 10_000);
    popper.ack(popped.get(0));
    popper.ackAll(popped.subList(1, 2));
    popper.hide(popped.get(2), Popper.HOUR_MS);
    var held = popper.take(1, Popper.HOUR_MS).get(0);
    s.restartBroker();

    var after = popper.take(2, Popper.HOUR_MS);
    Delivery.notBefore(poppedMs + 10_000, System.currentTimeMillis(), "a second delivery");
    Check.equal(
        List.of(sent.get(3) + " 1", sent.get(5) + " 0"),
        after.stream().map(m -> Inbox.body(m) + " " + m.getReconsumeTimes()).sorted().toList(),
        "bodies and counts");
    popper.expectNothing();
    popper.hide(held, 1000);
    Check.equal(sent.subList(4, 5), Inbox.bodies(popper.take(1, Popper.HOUR_MS)), "by old handle");
  }

  public static void aGroupStillPopsAfterARestart(Scenario s) throws Exception {
    Popping.setPopTopic(s, 1);
    s.awaitOthers();
    s.restartBroker();

    var member = s.push(Popping::byBroker);
    member.inbox.expectExactly(s.send(1));
    Check.that(member.inbox.messages.get(0).getProperty("POP_CK") != null, "it was popped");
  }

  public static void recallsAndTheirHandlesSurviveARestart(Scenario s) throws Exception {
    s.setTopic(1);
    var producer = s.broker.producer;
    s.awaitOthers();
    // RocketMQ's restart takes much longer.
    int seconds = Broker.IS_GANTRY ? 30 : 70;
    var early = producer.send(Timers.timed(s, "TIMER_DELAY_SEC", seconds)).getRecallHandle();
    var late = producer.send(Timers.timed(s, "TIMER_DELAY_SEC", seconds)).getRecallHandle();
    var kept = Timers.timed(s, "TIMER_DELAY_SEC", seconds);
    producer.send(kept);
    producer.recallMessage(s.topic, early);
    s.restartBroker();

    producer.recallMessage(s.topic, late);
    Transactions.expectOnly(s, kept);
  }
}
