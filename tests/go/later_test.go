package scenarios

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	commit   = primitive.CommitMessageState
	rollback = primitive.RollbackMessageState
	unknown  = primitive.UnknowState
)

func TestDeliveryBacksOffAndEndsInADeadLetter(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	sent := s.send(2)
	tries := failing(func(m *primitive.MessageExt) bool { return string(m.Body) == sent[0] })
	s.listen(s.topic, everything, tries.receive, consumer.WithMaxReconsumeTimes(2))
	times := s.expectAttempts(tries, sent[0], 0, 1, 2)
	s.notBefore("the first retry", times[0].Add(3*time.Second), times[1])
	s.notBefore("the second retry", times[1].Add(4*time.Second), times[2])
	s.note("a new group's 3 s retry took %.1f s", times[1].Sub(times[0]).Seconds())
	s.expectOnly(s.watch("%DLQ%"+s.group), sent[0])
	s.expectAttempts(tries, sent[0], 0, 1, 2)
	s.expectAttempts(tries, sent[1], 0)
}

func TestDeliveryIsGivenUpByTheListener(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	sent := s.send(1)
	tries := failing(func(*primitive.MessageExt) bool { return true })
	s.listen(s.topic, everything, func(ctx context.Context, m ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		next, _ := primitive.GetConcurrentlyCtx(ctx)
		next.DelayLevelWhenNextConsume = -1
		return tries.receive(ctx, m...)
	})
	s.expectOnly(s.watch("%DLQ%"+s.group), sent[0])
	s.expectAttempts(tries, sent[0], 0)
}

func TestDeliveryInOrderGivesUpAndMovesOn(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	sent := s.send(2)
	tries := failing(func(m *primitive.MessageExt) bool { return string(m.Body) == sent[0] })
	s.listen(s.topic, everything, tries.receive, consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(2))
	s.expectOnly(s.watch("%DLQ%"+s.group), sent[0])
	failed := s.expectAttempts(tries, sent[0], 0, 1, 2, 3)
	s.notBefore("the next message", failed[len(failed)-1], s.expectAttempts(tries, sent[1], 0)[0])
}

func TestDeliveryByLevelsAndTimersIsOnceAndNeverEarly(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	due := s.sendTimers(4 * time.Second)
	for _, level := range []int{1, 3, lastLevel} {
		message := s.nextMessage(0).WithDelayTimeLevel(level)
		due[string(message.Body)] = time.Now().Add(time.Duration(level) * time.Second)
		s.sendOne(message)
	}
	s.sendOne(s.timed("TIMER_DELAY_SEC", 3600))
	_, err := s.sender.SendSync(ctx, s.timed("TIMER_DELAY_SEC", 367*24*3600))
	s.expectRefusal(err, 13)
	s.expectEachOnTime(due)
}

func TestDeliveryOfATransactionFollowsItsDecision(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	received, producer := s.consume(), s.transactor(unknown)
	s.transact(producer, s.nextMessage(0), rollback)
	s.expectOnly(received, s.transact(producer, s.nextMessage(0), commit))
}

func TestDeliveryAfterACheckOfAnotherProducer(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	// A producer reports to the broker only once it has sent something, and then every 30 s.
	gone, heir := s.transactor(unknown), s.transactor(unknown)
	probe := s.transact(heir, s.nextMessage(0), unknown)
	heir.answer.Store(int32(rollback))
	s.expectAtLeast(&heir.checks, []string{probe})
	linger()

	heir.answer.Store(int32(commit))
	body := s.transact(gone, s.nextMessage(0), unknown)
	s.ok(gone.Shutdown())
	s.expectOnly(s.consume(), body)
	s.expectAtLeast(&heir.checks, []string{body})
}

func TestDeliveryWhenACommitRacesACheck(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	producer, message := s.transactor(commit), s.nextMessage(0)
	expected := []string{string(message.Body)}
	producer.outcome = func() primitive.LocalTransactionState {
		s.expectAtLeast(&producer.checks, expected)
		return commit
	}
	_, err := producer.SendMessageInTransaction(ctx, message)
	s.ok(err)
	// In Gantry the first decision wins. RocketMQ carries out each.
	if !isGantry {
		expected = append(expected, expected...)
	}
	s.expectOnly(s.consume(), expected...)
}

func TestDeliveryOfATimedHalfMessage(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	producer := s.transactor(unknown)
	s.transact(producer, s.timed("TIMER_DELAY_SEC", 1), rollback)
	due := time.Now().Add(8 * time.Second)
	body := s.transact(producer, s.timed("TIMER_DELAY_SEC", 8), commit)
	// RocketMQ accepts such a message and its commit, and then never delivers it.
	if isGantry {
		s.expectEachOnTime(map[string]time.Time{body: due})
	} else {
		time.Sleep(30 * time.Second)
		s.expectOnly(s.watch(s.topic))
	}
}

// The harness restarts the broker once, so one scenario leaves it with all that this client can.
func TestDeliveryOfWhatWasOwedAtARestart(t *testing.T) {
	s := beginOn(t, "RESTARTED_")
	copies := s.deduplicate()
	failed := s.send(1)[0]
	tries := failing(func(m *primitive.MessageExt) bool { return string(m.Body) == failed })
	member := s.listen(s.topic, everything, func(ctx context.Context, m ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		next, _ := primitive.GetConcurrentlyCtx(ctx)
		next.DelayLevelWhenNextConsume = lastLevel
		return tries.receive(ctx, m...)
	})
	s.expectAttempts(tries, failed, 0)
	// The client has had the answer to its send-back once its offset moves.
	s.eventually("whether the group has caught up", true, func() any {
		lag, isKnown := member.GetOffsetDiffMap()[s.topic]
		return isKnown && lag == 0
	})
	s.ok(member.Shutdown())

	due := s.sendTimers(10 * time.Second)
	producer := s.transactor(unknown)
	undecided := s.transact(producer, s.nextMessage(0), unknown)
	repeated := s.nextMessage(0)
	s.sendOne(repeated)
	fmt.Println("RESTART")
	_, err := os.Stdin.Read(make([]byte, 1))
	s.ok(err)

	producer.answer.Store(int32(commit))
	s.sendOne(repeated)
	expected := []string{failed, undecided}
	for range copies {
		expected = append(expected, string(repeated.Body))
	}
	s.expectEachOnTime(due, expected...)
	s.expectExactly(s.watch("%RETRY%"+s.group), []string{failed})
}

// sendTimers spreads timers over a span, and returns when each body is due.
func (s *scenario) sendTimers(span time.Duration) map[string]time.Time {
	s.Helper()
	due := map[string]time.Time{}
	for delay := span; delay > 0; delay -= 137 * time.Millisecond {
		at := time.Now().Add(delay)
		for _, message := range []*primitive.Message{
			s.timed("TIMER_DELAY_MS", delay.Milliseconds()), s.timed("TIMER_DELIVER_MS", at.UnixMilli())} {
			due[string(message.Body)] = at
			s.sendOne(message)
		}
	}
	return due
}

// expectEachOnTime checks that the topic gets just these bodies, and none before its time.
func (s *scenario) expectEachOnTime(due map[string]time.Time, untimed ...string) {
	s.Helper()
	expected := untimed
	for body := range due {
		expected = append(expected, body)
	}
	received := s.watch(s.topic)
	// Around a restart RocketMQ repeats some.
	if isGantry {
		s.expectOnly(received, expected...)
	} else {
		s.expectAtLeast(received, expected)
	}
	for _, message := range received.messages() {
		stored := time.UnixMilli(message.StoreTimestamp)
		// RocketMQ rounds a timer down to a whole second.
		if !isGantry {
			stored = stored.Add(time.Second)
		}
		s.notBefore(string(message.Body), due[string(message.Body)], stored)
	}
}
