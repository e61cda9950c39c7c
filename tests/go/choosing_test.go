package scenarios

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestDeliveryIsFilteredBySQL(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	send := func(amount string) string {
		message := s.nextMessage(0)
		message.WithProperty("amount", amount)
		s.sendOne(message)
		return string(message.Body)
	}
	early := send("100")
	send("99")
	received := new(inbox)
	s.listen(s.topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "amount >= 100"}, received.receive)
	s.expectExactly(received, []string{early})
	send("much")
	s.expectOnly(received, early, send("500"))
}

func TestDeliveryOfARepeatedSend(t *testing.T) {
	s := begin(t)
	copies := s.deduplicate()
	message := s.nextMessage(0)
	s.sendOne(message)
	s.equal("the repeat's offset", int64(copies-1), s.sendOne(message).QueueOffset)
	s.stored(0, copies)
}

func TestDeliveryOfAReply(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	responder := s.producer()
	s.listen(s.topic, everything, func(_ context.Context, requests ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		reply, err := consumer.CreateReplyMessage(requests[0], nil)
		if err == nil {
			reply.Body = append([]byte("re: "), requests[0].Body...)
			// This fails until the requester's first heartbeat has arrived.
			_, err = responder.SendSync(ctx, reply)
		}
		if err != nil {
			return consumer.ConsumeRetryLater, nil
		}
		return consumer.ConsumeSuccess, nil
	})
	request := s.nextMessage(0)
	reply, err := s.producer().Request(ctx, patience, request)
	s.ok(err)
	s.equal("the reply", "re: "+string(request.Body), string(reply.Body))
}

func TestDeliveryIsTraced(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	trace := &primitive.TraceConfig{Access: primitive.Local, Resolver: s.nameServer, GroupName: s.group}
	result, err := s.producer(producer.WithTrace(trace)).SendSync(ctx, s.nextMessage(0))
	s.ok(err)
	traces := s.watch("RMQ_SYS_TRACE_TOPIC")
	s.eventually("whether the send is traced", true, func() any {
		return strings.Contains(strings.Join(bodiesOf(traces.messages()), ""), result.MsgID)
	})
}

func TestDeliveryOfATagAddedInARollingUpgrade(t *testing.T) {
	s := begin(t)
	s.setTopic(4, readWrite)
	received := new(inbox)
	old := []client{s.push(received, "A"), s.push(received, "A")}
	owed := s.sendToEachQueue(s.topic, "A")
	s.expectAtLeast(received, owed)
	// A client that is shut down in its first seconds joins its group again, and stays.
	linger()
	for _, member := range old {
		// A client that is shut down in its first seconds joins its group again, and stays.
		linger()
		s.ok(member.Shutdown())
		s.push(received, "A || B")
		for range 30 {
			owed = append(owed, s.sendToEachQueue(s.topic, "A")...)
			owed = append(owed, s.sendToEachQueue(s.topic, "B")...)
			time.Sleep(100 * time.Millisecond)
		}
	}
	s.expectNoSkips(received, owed)
}

func TestDeliveryToMembersWithDifferentTopics(t *testing.T) {
	s := begin(t)
	s.setTopic(4, readWrite)
	other := s.topic + "-other"
	s.ok(s.admin.CreateTopic(ctx, admin.WithTopicCreate(other), admin.WithBrokerAddrCreate(s.broker),
		admin.WithReadQueueNums(4), admin.WithWriteQueueNums(4)))
	s.awaitRoute(other, 4)
	received := new(inbox)
	s.listen(s.topic, everything, received.receive)
	s.listen(other, everything, received.receive)
	linger()
	s.expectNoSkips(received, append(s.sendToEachQueue(s.topic, "A"), s.sendToEachQueue(other, "A")...))
}

func TestDeliveryFromQueuesAddedWhileAGroupIsStopped(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	before := new(inbox)
	member := s.push(before, "")
	s.expectExactly(before, s.send(3))
	s.ok(member.Shutdown())
	s.setTopic(4, readWrite)
	sent := s.sendToEachQueue(s.topic, "A")
	s.expectAtLeast(s.consume(), sent)
}

func (s *scenario) sendToEachQueue(topic, tag string) (bodies []string) {
	s.Helper()
	for id := range 4 {
		message := s.nextMessage(id).WithTag(tag)
		message.Topic, message.Queue.Topic = topic, topic
		s.sendOne(message)
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

// expectNoSkips only reports what RocketMQ skips, since that depends on timing.
func (s *scenario) expectNoSkips(received *inbox, owed []string) {
	s.Helper()
	if isGantry {
		s.expectAtLeast(received, owed)
		return
	}
	time.Sleep(40 * time.Second)
	s.note("%d of %d never came", len(received.missing(owed)), len(owed))
}
