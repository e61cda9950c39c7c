package orders;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** The service's tables, and transactions over them. */
final class Database {
  private static final String SCHEMA =
      """
      CREATE TABLE IF NOT EXISTS orders (id VARCHAR PRIMARY KEY, item VARCHAR, status VARCHAR);
      CREATE TABLE IF NOT EXISTS stock (item VARCHAR PRIMARY KEY, units INT);
      CREATE TABLE IF NOT EXISTS tracking (order_id VARCHAR PRIMARY KEY, steps VARCHAR);
      CREATE TABLE IF NOT EXISTS outcomes (transaction_id VARCHAR PRIMARY KEY, outcome VARCHAR);
      CREATE TABLE IF NOT EXISTS handled (event VARCHAR PRIMARY KEY);
      """;

  private static final String DUPLICATE_KEY = "23505";

  /** What one transaction does. If it throws, none of it happens. */
  interface Work<T> {
    T apply(Transaction transaction) throws SQLException;
  }

  private final String url;

  Database(String url) throws SQLException {
    this.url = url;
    transact(transaction -> transaction.update(SCHEMA));
  }

  <T> T transact(Work<T> work) throws SQLException {
    try (var connection = DriverManager.getConnection(url)) {
      connection.setAutoCommit(false);
      try {
        var result = work.apply(new Transaction(connection));
        connection.commit();
        return result;
      } catch (SQLException | RuntimeException failure) {
        connection.rollback();
        throw failure;
      }
    }
  }

  /**
   * Does the work unless it was done for this event before. The event is noted in the same
   * transaction, so a crash cannot leave one without the other.
   *
   * <p>Name an event by its meaning, not by its message's id: a producer that sends it a second
   * time gives it a new id.
   */
  void once(String event, Work<?> work) throws SQLException {
    transact(
        transaction ->
            transaction.insertNew("INSERT INTO handled VALUES (?)", event)
                ? work.apply(transaction)
                : null);
  }

  record Transaction(Connection connection) {
    /** Returns how many rows changed. */
    int update(String sql, Object... values) throws SQLException {
      try (var statement = prepare(sql, values)) {
        return statement.executeUpdate();
      }
    }

    /** Returns false if a row with that key exists. */
    boolean insertNew(String sql, Object... values) throws SQLException {
      try {
        return update(sql, values) > 0;
      } catch (SQLException failure) {
        if (DUPLICATE_KEY.equals(failure.getSQLState())) {
          return false;
        }
        throw failure;
      }
    }

    /** Returns the first column of each row. */
    List<String> select(String sql, Object... values) throws SQLException {
      try (var statement = prepare(sql, values);
          var rows = statement.executeQuery()) {
        var column = new ArrayList<String>();
        while (rows.next()) {
          column.add(rows.getString(1));
        }
        return column;
      }
    }

    private PreparedStatement prepare(String sql, Object... values) throws SQLException {
      var statement = connection.prepareStatement(sql);
      for (int i = 0; i < values.length; i++) {
        statement.setObject(i + 1, values[i]);
      }
      return statement;
    }
  }
}
