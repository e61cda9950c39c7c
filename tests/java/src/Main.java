import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/**
 * Runs all scenarios at once, and exits with 1 if any fails. A scenario is a public static method
 * of one of the classes named here. tests/README.md describes the environment that it is given.
 */
public final class Main {
  private static final Suite BASICS =
      new Suite(
          List.of(Sending.class, Pulling.class, Groups.class, Offsets.class, Administration.class),
          List.of(Restarts.class));

  private static final Suite DELIVERY =
      new Suite(
              List.of(
                  Retries.class,
                  Timers.class,
                  Transactions.class,
                  Filters.class,
                  Lookups.class,
                  Requests.class,
                  Deduplication.class,
                  MixedGroups.class),
              List.of(DeliveryRestarts.class))
          .and(Release.DELIVERY);

  private static final Suite TOOLS =
      new Suite(List.of(Tooling.class, Resets.class), List.of(BrokerSettings.class));

  private static final Suite DOCTOR =
      new Suite(List.of(Diagnoses.class), List.of(Diagnoses.Healthy.class));

  private Main() {}

  public static void main(String[] arguments) {
    boolean passed = false;
    try {
      passed =
          switch (System.getenv().getOrDefault("SUITE", "basics")) {
            case "security" -> Security.run();
            case "rounds" -> Rounds.run();
            case "stalls" -> Stalls.run();
            case "sharing" -> Sharing.run();
            case "sets" -> runAll(new Suite(List.of(Sets.class), List.of()));
            case "delivery" -> runAll(DELIVERY);
            case "doctor" -> runAll(DOCTOR);
            case "tools" -> runAll(TOOLS);
            case "basics" -> runAll(BASICS);
            default -> runAll(Release.SUITES.get(System.getenv("SUITE")));
          };
    } catch (Exception failure) {
      failure.printStackTrace();
    } finally {
      // The clients' threads would keep the JVM alive.
      Runtime.getRuntime().halt(passed ? 0 : 1);
    }
  }

  private static boolean runAll(Suite suite) throws Exception {
    var runs = new ArrayList<Callable<Boolean>>();
    var steady = new Broker(System.getenv("NAMESRV_ADDR"));
    for (var method : scenarios(suite.steady())) {
      var scenario = new Scenario(method.getName(), steady);
      runs.add(() -> run(method, scenario));
    }
    var restarted = new Broker(System.getenv("RESTARTED_NAMESRV_ADDR"));
    for (var method : scenarios(suite.restarted())) {
      var scenario = new Scenario(method.getName(), restarted);
      runs.add(() -> run(method, scenario));
    }

    boolean passed = true;
    for (var outcome : Executors.newCachedThreadPool().invokeAll(runs)) {
      passed &= outcome.get();
    }
    System.out.println(runs.size() + " scenarios ran");
    return passed;
  }

  private static List<Method> scenarios(List<Class<?>> classes) {
    var wanted = System.getenv().getOrDefault("SCENARIO", "").toLowerCase();
    return classes.stream()
        .flatMap(owner -> Arrays.stream(owner.getDeclaredMethods()))
        .filter(method -> Modifier.isPublic(method.getModifiers()))
        .filter(method -> method.getName().toLowerCase().contains(wanted))
        .toList();
  }

  private static boolean run(Method method, Scenario scenario) throws IllegalAccessException {
    long start = System.nanoTime();
    try (scenario) {
      method.invoke(null, scenario);
      System.out.printf("ok %s (%.1f s)%n", method.getName(), Check.secondsSince(start));
      return true;
    } catch (InvocationTargetException failure) {
      if (failure.getCause() instanceof Scenario.Inapplicable) {
        System.out.println("skipped " + method.getName());
        return true;
      }
      synchronized (System.out) {
        System.out.print("FAILED " + method.getName() + ": ");
        failure.getCause().printStackTrace(System.out);
      }
      return false;
    }
  }
}
