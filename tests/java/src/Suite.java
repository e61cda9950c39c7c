import java.util.List;
import java.util.stream.Stream;

/** Classes of scenarios: those whose broker stays up, and those whose broker is killed. */
record Suite(List<Class<?>> steady, List<Class<?>> restarted) {
  Suite and(Suite other) {
    return new Suite(
        Stream.concat(steady.stream(), other.steady.stream()).toList(),
        Stream.concat(restarted.stream(), other.restarted.stream()).toList());
  }
}
