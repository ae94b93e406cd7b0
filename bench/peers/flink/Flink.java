import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** The workloads on Flink SQL, in one JVM. Arguments: WORKLOAD BROKERS INPUT OUTPUT STATE_DIR. */
public class Flink {
  record Workload(String columns, String query) {}

  static final Map<String, Workload> WORKLOADS = Map.of(
      "map", new Workload(
          "auction BIGINT, bidder BIGINT, price DOUBLE, date_time BIGINT, extra STRING",
          "SELECT auction, bidder, price * 0.908e0, date_time, extra FROM bids"),
      "filter", new Workload(
          "auction BIGINT, price BIGINT",
          "SELECT auction, price FROM bids WHERE MOD(auction, 123) = 0"),
      "totals", new Workload(
          "auction BIGINT, bids BIGINT, total BIGINT, low BIGINT, high BIGINT, PRIMARY KEY (auction) NOT ENFORCED",
          "SELECT auction, COUNT(*), SUM(price), MIN(price), MAX(price) FROM bids GROUP BY auction"),
      "dedup", new Workload(
          "auction BIGINT, bidder BIGINT, price BIGINT",
          "SELECT auction, bidder, price FROM (SELECT auction, bidder, price, ROW_NUMBER() OVER"
              + " (PARTITION BY auction, bidder ORDER BY seen) AS n FROM bids) WHERE n = 1"),
      "join", new Workload(
          "auction BIGINT, bidder BIGINT, price BIGINT, item_name STRING, seller BIGINT",
          "SELECT auction, bidder, price, item_name, seller FROM bids JOIN auctions ON auction = id WHERE category = 10"),
      "flatten", new Workload(
          "order_id BIGINT, customer BIGINT, sku STRING, name STRING, cents BIGINT",
          "SELECT o.id, o.customer.id, l.sku, l.product.name, l.quantity * l.cents"
              + " FROM orders o CROSS JOIN UNNEST(o.lines) AS l (sku, quantity, cents, product)"),
      "counts", new Workload(
          "`user` STRING, visits BIGINT, PRIMARY KEY (`user`) NOT ENFORCED",
          "SELECT `user`, COUNT(*) FROM visits GROUP BY `user`"));

  /** Only the columns that the queries read, so that the rest is skipped in parsing. */
  static final Map<String, String> SOURCES = Map.of(
      "bids", "auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING, seen AS PROCTIME()",
      "auctions", "id BIGINT, item_name STRING, seller BIGINT, category BIGINT",
      "orders", "id BIGINT, customer ROW<id BIGINT>,"
          + " lines ARRAY<ROW<sku STRING, quantity BIGINT, cents BIGINT, product ROW<name STRING>>>",
      "visits", "`user` STRING");

  public static void main(String[] args) throws Exception {
    var settings = Configuration.fromMap(Map.ofEntries(
        Map.entry("parallelism.default", "2"),
        Map.entry("rest.bind-address", "127.0.0.1"),
        Map.entry("pipeline.object-reuse", "true"),
        Map.entry("state.backend.type", "rocksdb"),
        Map.entry("state.backend.rocksdb.use-bloom-filter", "true"),
        Map.entry("taskmanager.memory.managed.size", "1gb"),
        Map.entry("execution.checkpointing.interval", "1s"),
        Map.entry("execution.checkpointing.incremental", "true"),
        Map.entry("execution.checkpointing.dir", "file://" + args[4]),
        Map.entry("table.exec.mini-batch.enabled", String.valueOf(args[0].equals("totals"))),
        Map.entry("table.exec.mini-batch.allow-latency", "1s"),
        Map.entry("table.exec.mini-batch.size", "50000")));
    var tables = TableEnvironment.create(EnvironmentSettings.newInstance().inStreamingMode().withConfiguration(settings).build());
    var workload = WORKLOADS.get(args[0]);
    var encoding = workload.columns.contains("PRIMARY KEY")
        ? "'connector' = 'upsert-kafka', 'key.format' = 'json', 'value.format' = 'json'"
        : "'connector' = 'kafka', 'format' = 'json'";
    var count = args[2].substring(args[2].indexOf('-'));
    SOURCES.forEach((name, columns) -> tables.executeSql("""
        CREATE TABLE %s (%s)
        WITH ('connector' = 'kafka', 'format' = 'json', 'properties.bootstrap.servers' = '%s', 'topic' = '%s',
          'properties.max.poll.records' = '5000', 'properties.isolation.level' = 'read_committed',
          'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset')"""
        .formatted(name, columns, args[1], name + count)));
    tables.executeSql("""
        CREATE TABLE results (%s) WITH (%s, 'properties.bootstrap.servers' = '%s', 'topic' = '%s',
          'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = '%4$s',
          'properties.transaction.timeout.ms' = '60000', 'properties.compression.type' = 'lz4',
          'properties.batch.size' = '262144', 'properties.linger.ms' = '50')"""
        .formatted(workload.columns, encoding, args[1], args[3]));
    tables.executeSql("INSERT INTO results " + workload.query).await();
    Runtime.getRuntime().halt(0);
  }
}
