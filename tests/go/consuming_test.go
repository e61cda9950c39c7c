package scenarios

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestEachGroupGetsTheBacklogAndWhatFollows(t *testing.T) {
	s := begin(t)
	s.setTopic(4, readWrite)
	sent := s.send(200)
	last := s.consume(fromLast)
	first := s.consume(consumer.WithGroupName(s.group+"-2"), fromFirst)
	// A topic under an hour old is read from its beginning.
	s.expectExactly(last, sent)
	sent = append(sent, s.send(40)...)
	s.expectExactly(last, sent)
	s.expectExactly(first, sent)
}

func TestNewGroupsOnAnOldTopic(t *testing.T) {
	s := begin(t)
	// The harness made it two hours ago.
	s.topic, s.queueCount = "old", 1
	s.awaitRoute(s.topic, 1)
	last := s.consume(fromLast)
	sinceSubscription := s.send(3)
	all := append([]string{"from before"}, sinceSubscription...)
	// Gantry starts from-last at the subscription. RocketMQ starts at 0 while that is in memory.
	s.expectExactly(last, map[bool][]string{true: sinceSubscription, false: all}[isGantry])
	s.expectExactly(s.consume(consumer.WithGroupName(s.group+"-2"), fromFirst), all)
}

func TestNewGroupFromATimestamp(t *testing.T) {
	s := begin(t)
	s.setTopic(2, readWrite)
	earlier := s.send(6)
	// The client takes whole seconds.
	time.Sleep(1100 * time.Millisecond)
	timestamp := time.Now().UTC().Format("20060102150405")
	expected := s.send(6)
	// Gantry leaves the choice to the client. RocketMQ overrules it while the topic is in memory.
	if !isGantry {
		expected = append(expected, earlier...)
	}
	s.expectExactly(s.consume(consumer.WithConsumeFromWhere(consumer.ConsumeFromTimestamp),
		consumer.WithConsumeTimestamp(timestamp)), expected)
}

func TestPullsSayWhereToGoOn(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	sent := s.send(5)
	s.stored(0, 5)
	reader := s.puller(s.group, s.topic)
	pull := func(offset int64, status primitive.PullStatus, next int64) []string {
		page, err := reader.PullFrom(ctx, s.queue(0), offset, 3)
		s.ok(err)
		s.equal("status and the next, lowest and highest offset",
			[]any{status, next, int64(0), int64(5)},
			[]any{page.Status, page.NextBeginOffset, page.MinOffset, page.MaxOffset})
		return bodiesOf(page.GetMessageExts())
	}
	s.equal("bodies", sent[1:4], pull(1, primitive.PullFound, 4))
	pull(99, primitive.PullOffsetIllegal, 5)
}

func TestLongPollIsWokenByASend(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	reader := s.puller(s.group, s.topic)
	answered := make(chan []string, 1)
	go func() {
		page, err := reader.PullFrom(ctx, s.queue(0), 0, 32)
		if err != nil {
			answered <- []string{err.Error()}
			return
		}
		answered <- bodiesOf(page.GetMessageExts())
	}()
	time.Sleep(2 * time.Second)
	s.equal("answers to a pull of an empty queue", 0, len(answered))
	sent := s.send(1)
	s.equal("bodies", sent, <-answered)
}

func TestAGroupResumesAfterWhatItAcknowledged(t *testing.T) {
	s := begin(t)
	s.setTopic(2, readWrite)
	sent := s.send(10)
	reader := s.puller(s.group, s.topic)
	var polled []string
	for len(polled) < len(sent) {
		request, err := reader.Poll(ctx, patience)
		s.ok(err)
		polled = append(polled, bodiesOf(request.GetMsgList())...)
		reader.ACK(ctx, request, consumer.ConsumeSuccess)
	}
	s.equal("bodies", sent, sorted(polled))
	// Commits are oneway, and a shutdown may reset the connection under them. A reply shows that they came.
	s.ok(reader.PersistOffset(ctx, s.topic))
	_, err := reader.PullFrom(ctx, s.queue(0), 0, 1)
	s.ok(err)
	s.ok(reader.Shutdown())
	s.eventually("offsets", []int64{5, 5}, func() any { return s.committed() })

	meanwhile := s.send(6)
	s.expectExactly(s.consume(), meanwhile)
}

func TestTagFilter(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	// Gantry compares a tag's text. RocketMQ compares hashes, which this client gets right only
	// for ASCII.
	shipped := map[bool]string{true: "已发货", false: "shipped"}[isGantry]
	var wanted []string
	for _, tag := range []string{"paid", "Paid", "", shipped, "refunded", "paid"} {
		message := s.nextMessage(0).WithTag(tag)
		s.sendOne(message)
		if tag == "paid" || tag == shipped {
			wanted = append(wanted, string(message.Body))
		}
	}
	received := new(inbox)
	s.push(received, "paid || "+shipped)
	s.expectExactly(received, wanted)
}

func TestMembersShareQueuesAsTheyJoinAndLeave(t *testing.T) {
	s := begin(t)
	s.setTopic(4, readWrite)
	first, second := s.consume(), new(inbox)
	s.expectExactly(first, s.send(8))

	leaver := s.push(second, "")
	// Until the first has rebalanced, both pull from the second's queues.
	s.eventually("the queues are split", true, func() any {
		sent := s.send(4)
		s.expectAtLeast(first, sent[:2])
		s.expectAtLeast(second, sent[2:])
		time.Sleep(500 * time.Millisecond)
		return len(first.missing(sent)) == 2 && len(second.missing(sent)) == 2
	})

	// This client leaves without a word. It only closes its connection.
	s.ok(leaver.Shutdown())
	s.expectAtLeast(first, s.send(8))
}

func TestBroadcastReachesEveryMember(t *testing.T) {
	s := begin(t)
	s.setTopic(2, readWrite)
	sent := s.send(6)
	broadcast := []consumer.Option{consumer.WithConsumerModel(consumer.BroadCasting), fromFirst}
	first, second := s.consume(broadcast...), s.consume(broadcast...)
	sent = append(sent, s.send(6)...)
	s.expectExactly(first, sent)
	s.expectExactly(second, sent)
}

func TestOrderHoldsWhileQueuesChangeHands(t *testing.T) {
	s := begin(t)
	s.setTopic(2, readWrite)
	handled := new(inbox)
	sent := s.send(100)
	first := s.push(handled, "", consumer.WithConsumerOrder(true))
	s.expectAtLeast(handled, sent)
	s.ok(first.Shutdown())
	s.push(handled, "", consumer.WithConsumerOrder(true))
	sent = append(sent, s.send(100)...)
	s.expectAtLeast(handled, sent)

	// A new owner may repeat what its predecessor had not committed, but may never run ahead.
	next := map[int]int64{}
	for _, message := range handled.messages() {
		id, offset := message.Queue.QueueId, message.QueueOffset
		if offset > next[id] {
			s.Fatalf("queue %d: offset %d came before %d", id, offset, next[id])
		}
		s.equal("body", sent[2*int(offset)+id], string(message.Body))
		if offset == next[id] {
			next[id]++
		}
	}
}

func TestClientsCarryOnAcrossARestart(t *testing.T) {
	s := beginOn(t, "RESTARTED_")
	s.setTopic(2, readWrite)
	received := s.consume()
	s.expectExactly(received, s.send(10))
	unread := s.send(10)

	fmt.Println("RESTART")
	_, err := os.Stdin.Read(make([]byte, 1))
	s.ok(err)

	start := time.Now()
	s.equal("the first offset after the restart", int64(10), s.sendOne(s.nextMessage(0)).QueueOffset)
	s.expectAtLeast(received, append(unread, s.send(10)...))
	s.note("the consumer was back after %.1f s", time.Since(start).Seconds())
}
