package taskbell;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static taskbell.TestDatabases.execute;
import static taskbell.TestDatabases.query;

import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import taskbell.spi.ConnectionSource;

/** Schedules through each driver, with no server. */
class SchedulingIT {
  @TaskType("order.close")
  record CloseOrder(long order, String note) {}

  private static final Instant IN_2040 = Instant.parse("2040-01-01T00:00:00.000001Z");
  private static final TaskClient CLIENT = TaskClient.builder().servers().build();
  private static TestDatabases databases;

  @BeforeAll
  static void migrate(@TempDir Path folder) throws Exception {
    databases = new TestDatabases(folder);
  }

  @AfterAll
  static void drop() throws SQLException {
    databases.drop();
  }

  @AfterEach
  void deleteTasks() throws SQLException {
    for (Driver driver : Driver.ONE_EACH) {
      try (Connection connection = databases.connect(driver)) {
        execute(connection, "DELETE FROM Task");
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void writesTextAndTimesUnchanged(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      JdbcTasks tasks = CLIENT.on(connection);
      tasks.schedule(new CloseOrder(9007199254740993L, "<'🔔\\")).id("单🔔").at(IN_2040).save();
      tasks.commit();
      assertThat(query(connection, "SELECT id, type, dataMap, " + dueTime(driver) + " FROM Task"))
          .containsExactly(
              "单🔔|order.close|{\"order\":9007199254740993,\"note\":\"<'🔔\\\\\"}"
                  + "|2040-01-01 08:00:00.001");
    }
  }

  @ParameterizedTest
  @EnumSource
  void countsADelayFromNowInTheColumnZone(Driver driver) throws SQLException {
    try (Connection connection = databases.connect(driver)) {
      Instant before = Instant.now();
      CLIENT.on(connection).schedule("job", null).after(Duration.ofHours(1)).save();
      String due = query(connection, "SELECT " + dueTime(driver) + " FROM Task").get(0);
      assertThat(Instant.parse(due.replace(' ', 'T') + "+08:00").minusSeconds(3600))
          .isBetween(before.minusMillis(1), Instant.now().plusMillis(1));
    }
  }

  @ParameterizedTest
  @EnumSource
  void reportsTakenIdsInManyBatches(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      JdbcTasks tasks = CLIENT.on(connection);
      tasks.saveAll(drafts(tasks, IntStream.range(0, 1100).filter(id -> id % 3 == 0)));
      List<Saved> saved =
          tasks.saveAll(drafts(tasks, IntStream.range(0, 1200).map(id -> id % 1100)));
      assertThat(saved)
          .isEqualTo(
              IntStream.range(0, 1200)
                  .mapToObj(id -> new Saved("t" + id % 1100, id < 1100 && id % 3 != 0))
                  .toList());
      assertThat(tasks.schedule("job", null).id("t1").save().created()).isFalse();
      tasks.commit();
      assertThat(query(connection, "SELECT COUNT(*) FROM Task")).containsExactly("1100");
    }
  }

  @ParameterizedTest
  @EnumSource
  void oneCallMayDebounceAnIdTwice(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      Tasks tasks = CLIENT.on(connection);
      Duration quiet = Duration.ofHours(1);
      tasks.saveAll(
          IntStream.range(0, 5)
              .mapToObj(at -> tasks.schedule("job", at).id("t" + at % 2).debounce(quiet, quiet))
              .toList());
      assertThat(query(connection, "SELECT id, dataMap FROM Task ORDER BY id"))
          .containsExactly("t0|4", "t1|3");
    }
  }

  @ParameterizedTest
  @EnumSource(names = "SQLITE", mode = EnumSource.Mode.EXCLUDE)
  void goesByTheLatestCommitsAndNotTheSnapshot(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver);
        Connection other = databases.connect(driver)) {
      Tasks others = CLIENT.on(other);
      others.saveAll(drafts(others, IntStream.of(0, 1)));
      assertThat(query(connection, "SELECT id FROM Task")).hasSize(2);
      others.delete("t1");
      others.saveAll(drafts(others, IntStream.of(2)));

      Tasks tasks = CLIENT.on(connection);
      assertThat(tasks.saveAll(drafts(tasks, IntStream.range(0, 4))))
          .extracting(Saved::created)
          .containsExactly(false, true, false, true);
      assertThat(tasks.resume("t2")).isTrue();
    }
  }

  @ParameterizedTest
  @EnumSource
  void editsReportWhetherTheTaskExistsEvenIfNothingChanges(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      Tasks tasks = CLIENT.on(connection);
      tasks.schedule("job", null).id("a").cron("@daily", "Asia/Tokyo").save();
      execute(connection, "INSERT INTO Task (id, type, status) VALUES ('done', 'job', 3)");
      for (int repeat = 0; repeat < 2; repeat++) {
        assertThat(tasks.reschedule("a", Schedule.at(IN_2040))).isTrue();
        assertThat(tasks.pause("a")).isTrue();
      }
      assertThat(
              query(connection, "SELECT status, cronString, timeZoneId FROM Task WHERE id = 'a'"))
          .containsExactly("2|null|GMT");
      assertThat(List.of(tasks.resume("a"), tasks.resume("a"), tasks.delete("a")))
          .containsOnly(true);
      assertThat(List.of(tasks.pause("done"), tasks.resume("done"), tasks.delete("a")))
          .containsOnly(false);
      assertThat(tasks.reschedule("a", Schedule.now())).isFalse();
      assertThat(tasks.reschedule("done", Schedule.now())).isTrue();
      assertThat(query(connection, "SELECT id, status FROM Task")).containsExactly("done|0");
    }
  }

  @ParameterizedTest
  @EnumSource
  void refusesABadDraftOrSchemaBeforeAnyWrite(Driver driver) throws SQLException {
    try (Connection connection = databases.begin(driver)) {
      Tasks tasks = CLIENT.on(connection);
      var drafts = new ArrayList<>(drafts(tasks, IntStream.range(0, 600)));
      drafts.add(tasks.schedule("job", "\ud800"));
      assertThatIllegalArgumentException().isThrownBy(() -> tasks.saveAll(drafts));

      execute(connection, "UPDATE TaskSetting SET value = '14' WHERE name = 'schema_version'");
      assertThatIllegalStateException()
          .isThrownBy(drafts.get(0)::save)
          .withMessageContaining("taskbell migrate");
      execute(connection, "UPDATE TaskSetting SET value = '0.10.0' WHERE name = 'oldest_release'");
      assertThatIllegalStateException()
          .isThrownBy(drafts.get(0)::save)
          .withMessageContainingAll("0.10.0", "upgrade");
      assertThat(query(connection, "SELECT id FROM Task")).isEmpty();
      connection.rollback();
    }
  }

  @Test
  void doesNotTakeAnotherErrorForATakenId() throws SQLException {
    try (Connection connection = databases.begin(Driver.SQLITE)) {
      execute(
          connection,
          "CREATE TEMP TRIGGER closed BEFORE INSERT ON Task BEGIN SELECT RAISE(ABORT, 'closed'); END");
      assertThatThrownBy(CLIENT.on(connection).schedule("job", null)::save)
          .isInstanceOf(DatabaseException.class)
          .hasMessageContaining("closed");
    }
  }

  @Test
  void asksForAWakeUpOnlyIfATaskIsDueSoon() throws SQLException {
    var wakeUps = new ArrayList<Runnable>();
    try (Connection connection = databases.connect(Driver.SQLITE)) {
      Tasks tasks =
          CLIENT.on(
              new ConnectionSource() {
                @Override
                public boolean hasTransaction() {
                  return true;
                }

                @Override
                public <T> T withConnection(Statements<T> statements) throws SQLException {
                  return statements.run(connection);
                }

                @Override
                public void afterCommit(Runnable action) {
                  wakeUps.add(action);
                }
              });
      tasks.schedule("job", null).id("a").after(Duration.ofSeconds(61)).save();
      tasks.schedule("job", null).id("a").save();
      tasks.pause("a");
      tasks.resume("missing");
      assertThat(wakeUps).isEmpty();

      tasks.resume("a");
      tasks.reschedule("a", Schedule.after(Duration.ofSeconds(59)));
      tasks.schedule("job", null).cron("@yearly").save();
      assertThat(wakeUps).hasSize(3);
    }
  }

  /** An expression for the text of the task's time at +08:00. */
  private static String dueTime(Driver driver) {
    return driver.isPostgres()
        ? "to_char(timezone('Asia/Shanghai', nextTriggerTime), 'YYYY-MM-DD HH24:MI:SS.MS')"
        : "CAST(nextTriggerTime AS CHAR)";
  }

  private static List<Draft> drafts(Tasks tasks, IntStream ids) {
    return ids.mapToObj(id -> tasks.schedule("job", id).id("t" + id)).toList();
  }
}
