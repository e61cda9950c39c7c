package scenarios

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// This file has what the delivery suite's scenarios share. Their names begin with TestDelivery, and
// system/delivery.rs sets up their brokers: level n is a delay of n seconds, up to the last.
const lastLevel = 5

var everything = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}

// linger gives what must not happen the time to: more than the longest level, or two checks.
func linger() {
	time.Sleep((lastLevel + 1) * time.Second)
}

func (s *scenario) notBefore(what string, due, actual time.Time) {
	s.Helper()
	if early := due.UnixMilli() - actual.UnixMilli(); early > 0 {
		s.Fatalf("%s is %d ms early", what, early)
	}
}

type listener func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

// listen starts a push consumer.
func (s *scenario) listen(topic string, filter consumer.MessageSelector, receive listener,
	options ...consumer.Option) rocketmq.PushConsumer {
	s.Helper()
	c, err := rocketmq.NewPushConsumer(s.consumerOptions(options...)...)
	s.ok(err)
	s.ok(c.Subscribe(topic, filter, receive))
	s.start(c)
	return c
}

// watch reads a topic of one queue from its beginning, in a group of its own.
func (s *scenario) watch(topic string) *inbox {
	s.Helper()
	s.awaitRoute(topic, 1)
	to := new(inbox)
	s.listen(topic, everything, to.receive, consumer.WithGroupName(s.nextInstance()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	return to
}

// expectOnly waits for these bodies, and checks that no other follows.
func (s *scenario) expectOnly(i *inbox, expected ...string) {
	s.Helper()
	s.expectAtLeast(i, expected)
	linger()
	s.expectExactly(i, expected)
}

// attempts fails some messages, and remembers when it was handed each.
type attempts struct {
	fails   func(*primitive.MessageExt) bool
	lock    sync.Mutex
	retries map[string][]int32
	times   map[string][]time.Time
}

func failing(fails func(*primitive.MessageExt) bool) *attempts {
	return &attempts{fails: fails, retries: map[string][]int32{}, times: map[string][]time.Time{}}
}

func (a *attempts) receive(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	a.lock.Lock()
	defer a.lock.Unlock()
	body := string(messages[0].Body)
	a.retries[body] = append(a.retries[body], messages[0].ReconsumeTimes)
	a.times[body] = append(a.times[body], time.Now())
	if !a.fails(messages[0]) {
		return consumer.ConsumeSuccess, nil
	}
	if _, isOrdered := primitive.GetOrderlyCtx(ctx); isOrdered {
		return consumer.SuspendCurrentQueueAMoment, nil
	}
	return consumer.ConsumeRetryLater, nil
}

// expectAttempts waits until the body has come once with each retry count, and says when it did.
func (s *scenario) expectAttempts(a *attempts, body string, retries ...int32) (times []time.Time) {
	s.Helper()
	s.eventually("retry counts of "+body, retries, func() any {
		a.lock.Lock()
		defer a.lock.Unlock()
		times = a.times[body]
		return a.retries[body]
	})
	return times
}

// timed makes a message for queue 0 with a timer property.
func (s *scenario) timed(property string, value int64) *primitive.Message {
	message := s.nextMessage(0)
	message.WithProperty(property, strconv.FormatInt(value, 10))
	return message
}

// A transactor is a transactional producer of the scenario's group.
type transactor struct {
	rocketmq.TransactionProducer
	checks  inbox
	answer  atomic.Int32
	outcome func() primitive.LocalTransactionState
}

func (s *scenario) transactor(answer primitive.LocalTransactionState) *transactor {
	s.Helper()
	t := new(transactor)
	t.answer.Store(int32(answer))
	var err error
	t.TransactionProducer, err = rocketmq.NewTransactionProducer(t, producer.WithNsResolver(s.nameServer),
		producer.WithGroupName(s.group), producer.WithInstanceName(s.nextInstance()))
	s.ok(err)
	s.start(t)
	return t
}

// transact sends a message in a transaction with this outcome, and returns its body.
func (s *scenario) transact(t *transactor, message *primitive.Message, outcome primitive.LocalTransactionState) string {
	s.Helper()
	t.outcome = func() primitive.LocalTransactionState { return outcome }
	_, err := t.SendMessageInTransaction(ctx, message)
	s.ok(err)
	return string(message.Body)
}

func (t *transactor) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return t.outcome()
}

func (t *transactor) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	_, _ = t.checks.receive(ctx, message)
	return primitive.LocalTransactionState(t.answer.Load())
}

// deduplicate makes the topic with one queue and, on Gantry, with an attribute that the client's
// admin cannot set. It returns how many copies two sends of one message will leave.
func (s *scenario) deduplicate() int {
	s.Helper()
	s.setTopic(1, readWrite)
	if !isGantry {
		return 2
	}
	header, err := json.Marshal(map[string]any{"code": 17, "extFields": map[string]string{"topic": s.topic,
		"readQueueNums": "1", "writeQueueNums": "1", "perm": "6", "attributes": "+deduplication.window=10m"}})
	s.ok(err)
	socket, err := net.Dial("tcp", s.broker)
	s.ok(err)
	defer socket.Close()
	s.ok(binary.Write(socket, binary.BigEndian, []uint32{uint32(4 + len(header)), uint32(len(header))}))
	_, err = socket.Write(header)
	s.ok(err)

	var lengths [2]uint32
	s.ok(binary.Read(socket, binary.BigEndian, &lengths))
	var reply struct {
		Code   int
		Remark string
	}
	s.ok(json.NewDecoder(io.LimitReader(socket, int64(lengths[1]))).Decode(&reply))
	s.equal("the answer "+reply.Remark, 0, reply.Code)
	return 1
}
